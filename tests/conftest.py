"""Fixtures that several test packages share."""

import os
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

import ksurf
from ksurf.cli import main
from ksurf.datasets.subjects import load_subject
from ksurf.workflows.demo import SAMPLE_PATH
from tests import phantoms, writers


def pytest_configure(config):
    """The worker processes fill the cores, so each computes in one thread. They inherit this environment."""
    if config.getoption("numprocesses"):
        os.environ.setdefault("OMP_NUM_THREADS", "1")


@dataclass
class CommandResult:
    code: int
    out: str
    err: str


@pytest.fixture
def run_cli(monkeypatch, capsys):
    """A function that runs the command line in this process."""

    def run_command(*arguments):
        monkeypatch.setattr(sys, "argv", ["ksurf", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        return CommandResult(exit_info.value.code or 0, *capsys.readouterr())

    return run_command


@pytest.fixture(scope="session")
def volume():
    return phantoms.create_phantom()


@pytest.fixture(scope="session")
def noisy_volume(volume):
    return ksurf.Volume(np.abs(phantoms.create_coil_images(volume.data, noise=4)[0]), volume.affine)


@pytest.fixture
def scan_file(noisy_volume, tmp_path):
    return writers.write_nifti(noisy_volume, tmp_path)[0]


@pytest.fixture(scope="session")
def subject_directory(tmp_path_factory):
    """Five head phantoms, of which sub-1 is skull-stripped."""
    directory = tmp_path_factory.mktemp("subjects")
    for seed in range(5):
        phantom, brain_mask = phantoms.create_head_phantom(seed=seed)
        if seed == 1:
            phantom = ksurf.Volume(phantom.data * brain_mask, phantom.affine)
        writers.write_nifti(phantom, directory, f"sub-{seed}_T1w.nii.gz")
    return directory


@pytest.fixture(scope="session")
def colin_subject():
    return load_subject(SAMPLE_PATH)


@pytest.fixture(scope="session")
def data():
    """The directory of real scans. Tests that use it are marked `external`."""
    if not os.environ.get("KSURF_TEST_DATA"):
        pytest.skip("KSURF_TEST_DATA is not set")
    return Path(os.environ["KSURF_TEST_DATA"])


@pytest.fixture(scope="session")
def find_program():
    """A function that locates a third-party program. With KSURF_TEST_PROGRAMS set, as in CI, a missing one fails."""

    def find_executable(name):
        path = shutil.which(name, path=os.pathsep.join([os.environ["PATH"], "/usr/sbin"]))
        if path is None and os.environ.get("KSURF_TEST_PROGRAMS"):
            pytest.fail(f"{name} is not installed")
        if path is None:
            pytest.skip(f"{name} is not installed")
        return path

    return find_executable
