"""Process-wide settings that shorten a command's startup and exit. The library leaves them to its caller."""

import atexit
import gc
import importlib
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

GC_ALLOCATION_THRESHOLD = 200_000


def configure_process() -> None:
    # Importing PyTorch creates hundreds of thousands of objects, none of which is garbage.
    gc.set_threshold(GC_ALLOCATION_THRESHOLD)
    # Without transparent huge pages, Linux spends a third of a network's run time on page faults.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")


def import_nibabel_without_pydicom() -> None:
    """Import nibabel as if pydicom were absent, which takes half as long. Later imports of pydicom are unaffected.

    nibabel uses it only to parse DICOM extensions of NIfTI headers, which ksurf does not read.
    """
    if "pydicom" in sys.modules:
        return
    sys.modules["pydicom"] = None  # type: ignore[assignment]  # makes its import raise ImportError
    try:
        importlib.import_module("nibabel")
    finally:
        del sys.modules["pydicom"]


@contextmanager
def skip_interpreter_teardown() -> Iterator[None]:
    """After a `SystemExit` in the block, end the process without unloading its modules, which is slow for PyTorch.

    Threads are still joined, and the exit handlers that the block registers still run.
    """
    exit_code: object = None

    def exit_immediately() -> None:
        if isinstance(exit_code, int):
            with suppress(OSError, ValueError, AttributeError):  # the normal exit handles a closed or missing stream
                sys.stdout.flush()
                sys.stderr.flush()
                os._exit(exit_code)

    atexit.register(exit_immediately)  # handlers run in reverse order of registration
    try:
        yield
    except SystemExit as system_exit:
        exit_code = system_exit.code or 0
        raise
