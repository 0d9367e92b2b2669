"""Running jobs: as a read-compute-write pipeline in this process, or on a Dask cluster."""

from collections import deque
from collections.abc import Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait

from ksurf.workflows.batch.cluster import run_on_cluster
from ksurf.workflows.batch.jobs import BatchConfig, Job, JobResult
from ksurf.workflows.batch.worker import Worker, read_scans

# Bad input is usually rejected within this time, without importing PyTorch. A slower read overlaps that import.
MODEL_LOAD_DELAY_SECONDS = 0.5


def run_jobs(jobs: Sequence[Job], config: BatchConfig) -> Generator[JobResult, None, None]:
    """Yield the result of each job as it finishes. Closing the generator releases its thread or its Dask client."""
    if config.scheduler_address:
        return run_on_cluster(jobs, config, config.scheduler_address)
    return _run_locally(jobs, config)


def _run_locally(jobs: Sequence[Job], config: BatchConfig) -> Generator[JobResult, None, None]:
    """While one scan is computed, one thread writes the previous and reads the next, so memory use is constant."""
    worker = Worker(config)
    with ThreadPoolExecutor(1) as io_executor:
        reads = deque(io_executor.submit(read_scans, job) for job in jobs[:1])
        if wait(reads, MODEL_LOAD_DELAY_SECONDS).not_done:
            worker.preload_model()
        writes: deque[Future[JobResult]] = deque()
        for next_index, job in enumerate(jobs, 1):
            if next_index < len(jobs):
                reads.append(io_executor.submit(read_scans, jobs[next_index]))
            # No variable holds the scan or its result, so both are freed as soon as they are written.
            writes.append(
                io_executor.submit(worker.write_result, job, worker.compute_result(job, reads.popleft().result()))
            )
            if len(writes) > 1:
                yield writes.popleft().result()
        for write in writes:
            yield write.result()
