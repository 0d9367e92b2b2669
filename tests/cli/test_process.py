"""What a command imports, and how its process exits."""

import subprocess
import sys

import pytest

from ksurf.io.writers.npz import write_npz
from tests.enhancement.helpers import create_undersampled_scan

# The exit handler shows that handlers run, and that their buffered output is flushed, despite the skipped teardown.
RUN_AND_LIST_MODULES = """
import atexit, sys
import ksurf.cli

def run_main(main=ksurf.cli.main):
    atexit.register(lambda: print(*sys.modules))
    main()

ksurf.cli.main = run_main
ksurf.cli.run_program()
"""
SLOW_MODULES = {"h5py", "matplotlib", "pydicom", "scipy.ndimage", "skimage", "sympy", "torch._dynamo"}


def list_imported_modules(*arguments, expected_code=0):
    command = [sys.executable, "-c", RUN_AND_LIST_MODULES, *arguments]
    process = subprocess.run(command, capture_output=True, text=True, timeout=200)
    assert process.returncode == expected_code, process.stderr
    modules = set(process.stdout.splitlines()[-1].split())
    assert "ksurf.io.reading" in modules
    return modules


def test_inspect_does_not_import_pytorch(scan_file, tmp_path):
    write_npz(create_undersampled_scan(2), tmp_path / "kspace.npz")
    for path in (scan_file, tmp_path / "kspace.npz"):
        assert list_imported_modules("inspect", path) & {"torch", *SLOW_MODULES} == set()


@pytest.mark.slow
def test_enhance_imports_no_other_slow_module(scan_file, tmp_path):
    assert list_imported_modules("enhance", scan_file, "-o", tmp_path / "out") & SLOW_MODULES == set()


def test_failure_keeps_its_exit_code(tmp_path):
    assert "torch" not in list_imported_modules("inspect", tmp_path / "missing.nii", expected_code=1)
