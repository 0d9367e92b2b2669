"""The node's computation: each batch is enhanced once no instance has arrived for the quiet period."""

import threading
import time
from dataclasses import dataclass, field

from msgspec import structs

from ksurf.enhancement.naming import get_result_names, select_roles
from ksurf.io.read_options import ReadOptions
from ksurf.servers.common import LOGGER
from ksurf.servers.dicom.spool import BatchState, Spool
from ksurf.workflows.batch.jobs import Job, JobResult
from ksurf.workflows.batch.study import expand_study
from ksurf.workflows.batch.worker import Worker, read_scans

STEM = "scan"
ROLES = select_roles(kspace=False, dicom=True, report=False, variance=False, segment=False)
FORWARDED_ROLES = ("enhanced_dicom", "uncertainty_dicom")
MAX_ATTEMPT_COUNT = 5  # so that a series that ends the process, as by running out of memory, cannot block the node
MAINTENANCE_SECONDS = 60.0


@dataclass(eq=False)
class Processor:
    """`has_output` is set whenever results were queued. Without it, they only stay in the spool."""

    spool: Spool
    worker: Worker
    quiet_seconds: float
    retention_seconds: float
    fuse: bool
    has_output: threading.Event | None
    _due_times: dict[str, float] = field(default_factory=dict)
    _condition: threading.Condition = field(default_factory=threading.Condition)
    _is_stopped: bool = False

    def schedule_batch(self, batch: str) -> None:
        with self._condition:
            self._due_times[batch] = time.monotonic() + self.quiet_seconds
            self._condition.notify()

    def request_stop(self) -> None:
        with self._condition:
            self._is_stopped = True
            self._condition.notify()

    def process_until_stopped(self) -> None:
        for batch in self.spool.list_batches():
            if not self.spool.read_state(batch).is_done:
                self.schedule_batch(batch)
        while not self._is_stopped:
            try:
                self.spool.delete_expired_batches(self.retention_seconds)
                if due_batch := self._wait_for_batch():
                    with self.spool.hold_batch(due_batch):
                        self._process_batch(due_batch)
            except OSError as error:
                LOGGER.error("The spool cannot be updated (%s). A restart retries.", error.strerror)
                with self._condition:
                    self._condition.wait(self.quiet_seconds)

    def _wait_for_batch(self) -> str | None:
        """Return the batch that has been quiet for longest, or None once it is time for maintenance."""
        deadline = time.monotonic() + min(MAINTENANCE_SECONDS, max(1.0, self.retention_seconds))
        with self._condition:
            while not self._is_stopped and (now := time.monotonic()) < deadline:
                batch = min(self._due_times, key=self._due_times.__getitem__, default="")
                if batch and self._due_times[batch] <= now:
                    del self._due_times[batch]
                    return batch
                self._condition.wait(min(deadline, self._due_times.get(batch, deadline)) - now)
        return None

    def _process_batch(self, batch: str) -> None:
        source = self.spool.incoming / batch
        state = self.spool.read_state(batch)
        if state.is_done or not source.exists():
            return
        if state.attempt_count >= MAX_ATTEMPT_COUNT:
            LOGGER.error("%s: not processed, after %d failed attempts.", batch, state.attempt_count)
            return
        state = structs.replace(state, attempt_count=state.attempt_count + 1)
        self.spool.write_state(batch, state)
        study = Job(
            STEM, source, self.spool.results / batch, get_result_names(STEM), ROLES, ReadOptions(), stems=(STEM,)
        )
        jobs, results = expand_study(study, fuse=self.fuse)
        for result in results:
            _log_result(batch, result)
        for job in jobs:
            LOGGER.info("%s %s: started.", batch, job.label)
            results.append(self.worker.write_result(job, self.worker.compute_result(job, read_scans(job))))
            state = self._queue_result(batch, results[-1], state)
            _log_result(batch, results[-1])
        self.spool.write_state(batch, structs.replace(state, is_done=all(item.status != "failed" for item in results)))

    def _queue_result(self, batch: str, result: JobResult, state: BatchState) -> BatchState:
        record = result.record
        if self.has_output is None or record is None or record.fingerprint in state.queued_results:
            return state
        paths = [path for role in FORWARDED_ROLES for path in sorted(result.get_path(role).iterdir())]
        self.spool.queue_files(batch, record.fingerprint, paths)
        state = structs.replace(state, queued_results=[*state.queued_results, record.fingerprint])
        self.spool.write_state(batch, state)
        self.has_output.set()
        return state


def _log_result(batch: str, result: JobResult) -> None:
    prefix = f"{batch} {result.job.label}"
    if result.status == "failed":
        LOGGER.error("%s: failed: %s", prefix, result.redacted_cause)
    elif result.record is None:
        LOGGER.info("%s: skipped: %s", prefix, result.redacted_cause)
    else:
        for warning in result.record.warnings:
            LOGGER.warning("%s: %s", prefix, warning)
        LOGGER.info("%s: done.", prefix)
