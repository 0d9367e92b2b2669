"""The node's spool directory, whose files are its whole state, so that a restart continues where it was killed.

`incoming/BATCH/` holds the received instances of a series or, with fusion, of a study, `results/BATCH/` what was
computed from them, and `outbox/` hard links to the instances that are still to be forwarded. Every name that derives
from a header is a hash.
"""

import os
import shutil
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from ksurf.core.errors import KsurfError
from ksurf.outputs.identity import compute_digest
from ksurf.outputs.locking import RUN_LOCK_NAME, lock_run_directory, wrap_write_errors

MARKER_NAME = "ksurf_spool.json"
STATE_NAME = "state.json"
FORMAT_VERSION = 1
PRIVATE_MODE = 0o700
HASH_LENGTH = 20
SUBDIRECTORIES = ("incoming", "results", "outbox", "temporary")


class SpoolFullError(Exception):
    """An instance does not fit within the size limit."""


class BatchState(msgspec.Struct, frozen=True):
    """How often processing was started on the files with this `signature`, and whether it succeeded."""

    signature: str = ""
    attempt_count: int = 0
    is_done: bool = False
    queued_results: list[str] = []  # the fingerprints of those that went to the outbox


def hash_name(*values: str) -> str:
    return compute_digest(values)[:HASH_LENGTH]


class Spool:
    """Its methods may be called from several threads."""

    def __init__(self, root: Path, max_bytes: float) -> None:
        self.root = root
        self.max_bytes = max_bytes
        self.incoming, self.results, self.outbox, self.temporary = (root / name for name in SUBDIRECTORIES)
        self._lock = threading.RLock()
        self._bytes_by_batch: dict[str, int] = {}
        self._busy_batch: str | None = None

    @contextmanager
    def open_exclusively(self) -> Iterator[None]:
        """Create the spool or take over an existing one, private to this user and locked against other processes."""
        root = self.root
        with wrap_write_errors(root):
            root.mkdir(PRIVATE_MODE, parents=True, exist_ok=True)
            if not (root / MARKER_NAME).is_file() and any(path.name != RUN_LOCK_NAME for path in root.iterdir()):
                raise KsurfError(f"{root} holds other files and is no spool. Give a new or empty directory.")
            root.chmod(PRIVATE_MODE)
        with lock_run_directory(root):
            with wrap_write_errors(root):
                if not (root / MARKER_NAME).exists():
                    (root / MARKER_NAME).write_bytes(msgspec.json.encode({"format_version": FORMAT_VERSION}))
                shutil.rmtree(self.temporary, ignore_errors=True)
                for name in SUBDIRECTORIES:
                    (root / name).mkdir(PRIVATE_MODE, exist_ok=True)
                for batch in self.list_batches():
                    self._measure_batch(batch)
            yield

    def list_batches(self) -> list[str]:
        """Return the batches, the least recently received first."""
        with self._lock:
            return [path.name for path in sorted(self.incoming.glob("*/"), key=lambda path: path.stat().st_mtime)]

    def store_instance(self, batch: str, name: str, content: bytes) -> None:
        """Write an instance durably. Finished batches are deleted, oldest first, if it would not fit otherwise."""
        path = self.incoming / batch / f"{name}.dcm"
        with self._lock:
            if path.exists() and path.read_bytes() == content:
                return
            self._make_space(len(content), batch)
            if not path.parent.exists():
                path.parent.mkdir(PRIVATE_MODE)
                _sync_directory(self.incoming)
            self._write_durably(path, content)
            self._bytes_by_batch[batch] = self._bytes_by_batch.get(batch, 0) + len(content)

    def read_state(self, batch: str) -> BatchState:
        """Return the state for the batch's current files. After a change to them, no attempt has been made."""
        with self._lock:
            files = sorted((self.incoming / batch).glob("*.dcm"))
            signature = compute_digest((path.name, path.stat().st_mtime_ns) for path in files)
            path = self.results / batch / STATE_NAME
            state = msgspec.json.decode(path.read_bytes(), type=BatchState) if path.exists() else BatchState()
        return state if state.signature == signature else BatchState(signature, queued_results=state.queued_results)

    def write_state(self, batch: str, state: BatchState) -> None:
        (self.results / batch).mkdir(PRIVATE_MODE, exist_ok=True)
        self._write_durably(self.results / batch / STATE_NAME, msgspec.json.encode(state))

    @contextmanager
    def hold_batch(self, batch: str) -> Iterator[None]:
        """Protect `batch` from deletion while it is processed, and then count its results."""
        with self._lock:
            self._busy_batch = batch
        try:
            yield
        finally:
            with self._lock:
                self._busy_batch = None
                self._measure_batch(batch)

    def queue_files(self, batch: str, name: str, paths: Iterable[Path]) -> None:
        """Put `paths` into the outbox, in this order. They survive the replacement of their result."""
        staging_directory = Path(tempfile.mkdtemp(dir=self.temporary))
        for index, path in enumerate(paths):
            (staging_directory / f"{index:05}.dcm").hardlink_to(path)
        staging_directory.rename(self.outbox / f"{time.time_ns()}-{batch}-{name[:HASH_LENGTH]}")

    def delete_expired_batches(self, retention_seconds: float) -> None:
        with self._lock:
            for batch in self.list_batches():
                if time.time() - (self.incoming / batch).stat().st_mtime > retention_seconds:
                    self._delete_if_finished(batch)

    def _make_space(self, byte_count: int, own_batch: str) -> None:
        def has_space() -> bool:
            return sum(self._bytes_by_batch.values()) + byte_count <= self.max_bytes

        if has_space():
            return
        for batch in self.list_batches() if byte_count <= self.max_bytes else ():
            if batch != own_batch:
                self._delete_if_finished(batch, requires_success=True)
            if has_space():
                return
        raise SpoolFullError

    def _delete_if_finished(self, batch: str, *, requires_success: bool = False) -> None:
        if batch == self._busy_batch or any(self.outbox.glob(f"*-{batch}-*")):
            return
        state = self.read_state(batch)
        if state.is_done or (state.attempt_count and not requires_success):
            for parent in (self.incoming, self.results):  # moved first, so that a kill leaves no partial series
                trash = Path(tempfile.mkdtemp(dir=self.temporary))
                (parent / batch).rename(trash / batch)
                shutil.rmtree(trash)
            self._bytes_by_batch.pop(batch, None)

    def _measure_batch(self, batch: str) -> None:
        paths = [path for parent in (self.incoming, self.results) for path in (parent / batch).rglob("*")]
        self._bytes_by_batch[batch] = sum(path.stat().st_size for path in paths if path.is_file())

    def _write_durably(self, path: Path, content: bytes) -> None:
        with tempfile.NamedTemporaryFile(dir=self.temporary, delete_on_close=False) as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
            file.close()
            Path(file.name).replace(path)
        _sync_directory(path.parent)


def _sync_directory(directory: Path) -> None:
    """Make the entries of `directory` survive a power failure, where the operating system permits that."""
    if os.name == "posix":
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
