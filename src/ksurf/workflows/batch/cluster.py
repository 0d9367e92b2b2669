"""Running jobs on a Dask cluster, whose workers read and write the files themselves.

Dask attributes a worker's exit to every task that was assigned to it, and reruns those tasks at once, so one
scan could terminate every worker. Here each task is pinned to one worker, a worker has one task at a time,
and a job whose worker exited is retried only after all other jobs.
"""

import logging
import pkgutil
import time
import uuid
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, fields, is_dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

from ksurf.core.errors import KsurfError, import_optional, summarize_error
from ksurf.core.version import __version__
from ksurf.workflows.batch.cluster_tasks import check_model, process_job
from ksurf.workflows.batch.jobs import BatchConfig, Job, JobResult
from ksurf.workflows.batch.worker import Worker

CONNECT_TIMEOUT_SECONDS = 15
REQUEST_TIMEOUT_SECONDS = 60
CLOSE_TIMEOUT_SECONDS = 2
STARTUP_TIMEOUT_SECONDS = 60  # how long the first job waits for the checks of all workers
POLL_INTERVAL_SECONDS = 0.1
MAX_ATTEMPTS = 2  # a single exit may be unrelated to the scan, as at a SLURM time limit
MAX_FAILED_CHECKS = 3
MAX_LISTED_EXITS = 3
RERUN_HINT = "A rerun skips the scans that are finished."


def run_on_cluster(jobs: Sequence[Job], config: BatchConfig, address: str) -> Generator[JobResult, None, None]:
    """Yield each job's result. A cluster fault raises `KsurfError` and yields nothing for unfinished jobs."""
    distributed = import_optional("distributed", "dask", "`scheduler`")
    model_sha256 = Worker(replace(config, device="cpu")).model.sha256
    with _connect_client(distributed, address) as client:
        yield from _Dispatcher(client, address, _make_paths_absolute(config), model_sha256).run_jobs(jobs)


@contextmanager
def _connect_client(distributed: Any, address: str) -> Iterator[Any]:
    """Yield a client. Logging is disabled meanwhile, as Dask logs a traceback for each fault reported here."""
    previous_threshold = logging.root.manager.disable
    logging.disable()
    try:
        try:
            with warnings.catch_warnings(action="ignore"):  # a table of the versions of unrelated packages
                client = distributed.Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise KsurfError(f"no Dask scheduler answers at {address}. Start one, or leave out `scheduler`.") from error
        try:
            yield client
        finally:
            with suppress(OSError):  # includes TimeoutError
                client.close(timeout=CLOSE_TIMEOUT_SECONDS)
    finally:
        logging.disable(previous_threshold)


@dataclass(frozen=True)
class _Task:
    """A submitted task. Each worker runs a version check, then a model check, then jobs."""

    kind: Literal["version", "model", "job"]
    future: Any
    job: Job | None = None


class _Dispatcher:
    """Polls the scheduler, checks each new worker, and gives each checked worker one job at a time."""

    def __init__(self, client: Any, scheduler_address: str, config: BatchConfig, model_sha256: str) -> None:
        self.client = client
        self.scheduler_address = scheduler_address
        self.config = config
        self.model_sha256 = model_sha256
        self.queue: deque[Job] = deque()
        self.tasks: dict[str, _Task] = {}  # by worker address
        self.checked_workers: set[str] = set()
        self.exit_counts: dict[Job, int] = {}  # of unfinished jobs
        self.failed_check_count = 0
        self.placeholders: list[Any] = []

    def run_jobs(self, jobs: Sequence[Job]) -> Iterator[JobResult]:
        self.queue.extend(jobs)
        start_time = time.monotonic()
        last_worker_time = start_time
        has_started = False
        while self.queue or self._has_running_job():
            statuses = self._fetch_worker_statuses()
            yield from self._collect_results(statuses)
            self.checked_workers &= statuses.keys()
            idle_workers = [worker for worker in statuses if statuses[worker] == "running" and worker not in self.tasks]
            for worker in set(idle_workers) - self.checked_workers:
                # A standard library function, which a worker can unpickle with any version of ksurf or none.
                future = self._submit_task(worker, pkgutil.resolve_name, "ksurf:__version__")
                self.tasks[worker] = _Task("version", future)
            now = time.monotonic()
            if not has_started and self.checked_workers:
                has_started = not self.tasks or now - start_time > STARTUP_TIMEOUT_SECONDS
            for worker in idle_workers:
                if has_started and self.queue and worker in self.checked_workers:
                    self._submit_next_job(worker)
            self._update_placeholders()
            if self.tasks:
                last_worker_time = now
            elif self.queue and now - last_worker_time > self.config.worker_timeout:
                raise self._build_timeout_error()
            time.sleep(POLL_INTERVAL_SECONDS)

    def _has_running_job(self) -> bool:
        return any(task.job for task in self.tasks.values())

    def _fetch_worker_statuses(self) -> dict[str, str]:
        with self._report_connection_errors():
            identity = self.client.sync(
                self.client.scheduler.identity, n_workers=-1, callback_timeout=REQUEST_TIMEOUT_SECONDS
            )
        return {worker: details["status"] for worker, details in identity["workers"].items()}

    @contextmanager
    def _report_connection_errors(self) -> Iterator[None]:
        connection_error = KsurfError(
            f"the connection to the Dask scheduler at {self.scheduler_address} was lost. "
            f"Restart the scheduler and run the batch again. {RERUN_HINT}"
        )
        if self.client.status != "running":
            raise connection_error
        try:
            yield
        except Exception as error:  # a closed client raises several types, including the base class
            if isinstance(error, OSError) or self.client.status != "running":
                raise connection_error from error
            raise

    def _submit_task(
        self, worker: str, function: Callable[..., object], *arguments: Any, prefix: str = "ksurf_check"
    ) -> Any:
        with self._report_connection_errors():
            return self.client.submit(function, *arguments, key=_create_key(prefix), workers=[worker])

    def _submit_next_job(self, worker: str) -> None:
        job = self.queue.popleft()
        function = partial(process_job, source_exists=all(source.exists() for source in job.sources))
        arguments = (_make_paths_absolute(job), self.config, self.model_sha256)
        self.tasks[worker] = _Task("job", self._submit_task(worker, function, *arguments, prefix="ksurf_job"), job)

    def _update_placeholders(self) -> None:
        """Keep one unrunnable task on the scheduler for each queued job: adaptive clusters scale by task count."""
        del self.placeholders[len(self.queue) :]
        with self._report_connection_errors():
            while len(self.placeholders) < len(self.queue):
                future = self.client.submit(int, key=_create_key("ksurf_job"), resources={"ksurf_placeholder": 1})
                self.placeholders.append(future)

    def _collect_results(self, statuses: dict[str, str]) -> Iterator[JobResult]:
        from distributed import KilledWorker

        for worker, task in list(self.tasks.items()):
            has_exited = worker not in statuses
            if task.future.status == "cancelled":
                self._fetch_worker_statuses()  # a lost connection also cancels every future
                raise KsurfError(
                    f"the Dask scheduler at {self.scheduler_address} cancelled a task, as it does on a restart. "
                    f"Run the batch again. {RERUN_HINT}"
                )
            if task.future.status == "error":
                error = task.future.exception()
                if not isinstance(error, KilledWorker):
                    raise _build_worker_error(worker, error) from error
                has_exited = True
            if has_exited:
                yield from self._handle_worker_exit(worker)
            elif task.future.status == "finished":
                yield from self._handle_result(worker)

    def _handle_result(self, worker: str) -> Iterator[JobResult]:
        task = self.tasks[worker]
        try:
            # The result is lost if its worker exits now, and `result()` without a timeout would then block forever.
            gather = partial(self.client.gather, task.future, asynchronous=True)
            result = self.client.sync(gather, callback_timeout=CONNECT_TIMEOUT_SECONDS)
        except Exception:  # the next poll finds the cause: an exited worker, a cancelled task or a lost scheduler
            return
        del self.tasks[worker]
        if task.job:
            self.exit_counts.pop(task.job, None)
            yield replace(result, job=task.job)
        elif task.kind == "model":
            self.checked_workers.add(worker)
            self.failed_check_count = 0
        elif result == __version__:
            future = self._submit_task(worker, check_model, self.config, self.model_sha256)
            self.tasks[worker] = _Task("model", future)
        else:
            raise KsurfError(
                f"the Dask worker {worker} has ksurf {result}, not {__version__}. "
                "Install the same version on every machine."
            )

    def _handle_worker_exit(self, worker: str) -> Iterator[JobResult]:
        job = self.tasks.pop(worker).job
        self.checked_workers.discard(worker)
        if job is None:
            self.failed_check_count += 1
            if self.failed_check_count >= MAX_FAILED_CHECKS and not self.checked_workers:
                raise KsurfError(
                    f"{self.failed_check_count} Dask workers exited while loading ksurf and its model. "
                    "Check their logs and their memory limit."
                )
            return
        exit_count = self.exit_counts.pop(job, 0) + 1
        if exit_count < MAX_ATTEMPTS:
            self.exit_counts[job] = exit_count
            self.queue.append(job)
            return
        cause = (
            f"{job.source}: {exit_count} Dask workers exited while processing this scan, probably out of memory. "
            "Give the workers more memory, or crop the scan."
        )
        yield JobResult(job, "failed", cause=cause)

    def _build_timeout_error(self) -> KsurfError:
        interrupted_jobs = list(self.exit_counts)[:MAX_LISTED_EXITS]
        exits = "".join(f" A worker exited while processing {job.source}." for job in interrupted_jobs)
        return KsurfError(
            f"the Dask scheduler at {self.scheduler_address} had no worker for {self.config.worker_timeout:g} s."
            f"{exits} Start workers, or increase `worker_timeout`. {RERUN_HINT}"
        )


def _build_worker_error(worker: str, error: BaseException) -> KsurfError:
    """Errors of a scan are returned as job results, so an exception from a task is a fault of the cluster."""
    if isinstance(error, KsurfError):
        return KsurfError(f"Dask worker {worker}: {error}")
    return KsurfError(
        f"the Dask worker {worker} cannot run ksurf ({type(error).__name__}: {summarize_error(error)}). "
        f"Install ksurf {__version__} for the scheduler and every worker."
    )


def _create_key(prefix: str) -> str:
    return f"{prefix}-{uuid.uuid4().hex}"


def _make_paths_absolute(value: Any) -> Any:
    """Copy nested dataclasses and tuples with absolute paths, as a worker has its own working directory."""
    if isinstance(value, Path):
        return value.absolute()
    if type(value) is tuple:
        return tuple(map(_make_paths_absolute, value))
    if is_dataclass(value) and not isinstance(value, type):
        names = [field.name for field in fields(value) if field.init]
        return replace(value, **{name: _make_paths_absolute(getattr(value, name)) for name in names})
    return value
