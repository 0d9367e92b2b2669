"""Killed and concurrent writers."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import ksurf
from ksurf.outputs.atomic import atomic_output
from ksurf.outputs.locking import DirectoryLockedError, lock_run_directory
from tests.outputs.helpers import is_result_of, list_names, read_files, write_dicom, write_nifti

pytestmark = pytest.mark.usefixtures("working_directory")

KILLED_WRITER = """
import os, pathlib, sys
from ksurf.outputs.atomic import atomic_output

remaining = int(sys.argv[1])
replace = pathlib.Path.replace

def replace_or_exit(source, target):
    global remaining
    remaining -= 1
    if remaining < 0:
        os._exit(9)
    return replace(source, target)

pathlib.Path.replace = replace_or_exit
directory = pathlib.Path("out")
with atomic_output(directory, lambda _: list(directory.glob("[abz].*"))) as staging_directory:
    for name in ("a.json", "b.txt"):
        (staging_directory / name).write_text("new")
"""
KILLED_DICOM_WRITER = """
import os, pydicom
from ksurf.cli import main

save_as = pydicom.Dataset.save_as

def save_and_exit(dataset, destination, **keywords):
    save_as(dataset, destination, **keywords)
    if isinstance(destination, os.PathLike):
        os._exit(9)

pydicom.Dataset.save_as = save_and_exit
main()
"""


@pytest.mark.parametrize("rename_count", range(6))
def test_kill_at_any_rename_never_mixes_two_runs(rename_count):
    Path("out").mkdir()
    for name in ("a.json", "b.txt", "z.txt"):
        Path("out", name).write_text("old")
    assert subprocess.run([sys.executable, "-c", KILLED_WRITER, str(rename_count)], timeout=60).returncode == 9
    assert len({path.read_text() for path in Path("out").glob("[abz].*")}) <= 1
    with atomic_output(Path("out")):
        pass
    is_committed = rename_count >= 4
    assert (read_files("out") == {"a.json": b"new", "b.txt": b"new"}) == is_committed
    assert list_names("out", ".*") == []


def test_rerun_removes_the_dicom_of_a_killed_run(run_enhance):
    run_enhance(write_dicom("series"), "-o", "out")
    arguments = ["enhance", "series", "-o", "out", "--method", "zero-filled", "--dicom"]
    assert subprocess.run([sys.executable, "-c", KILLED_DICOM_WRITER, *arguments], timeout=120).returncode == 9
    assert list(Path("out").rglob("*.dcm"))
    assert "up to date" in run_enhance("series", "-o", "out").err
    assert not list(Path("out").rglob("*.dcm"))
    assert list_names("out", ".*") == []


def test_writer_keeps_an_active_staging_directory():
    with atomic_output(Path("out")) as first:
        (first / "a.txt").write_text("first")
        with atomic_output(Path("out")) as second:
            (second / "b.txt").write_text("second")
    assert read_files("out") == {"a.txt": b"first", "b.txt": b"second"}


def test_one_of_several_concurrent_patients_gets_the_stem():
    results = [ksurf.enhance(write_nifti(f"{seed}/scan.nii", seed), method="zero-filled") for seed in range(4)]
    with ThreadPoolExecutor(4) as pool:
        futures = [pool.submit(result.save, "out") for result in results]
        errors = [future.exception(timeout=120) for future in futures]
    assert sum("another source" in str(error) for error in errors) == 3
    assert is_result_of("out/scan", errors.index(None))
    assert list_names("out", ".*") == []


def test_run_lock_excludes_other_threads_but_nests():
    def acquire_lock():
        with lock_run_directory(Path("run")):
            pass

    with lock_run_directory(Path("run")), ThreadPoolExecutor(1) as pool:
        acquire_lock()
        assert isinstance(pool.submit(acquire_lock).exception(60), DirectoryLockedError)
    assert list_names("run") == []
