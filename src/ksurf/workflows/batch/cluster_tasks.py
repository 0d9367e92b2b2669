"""The functions that run on a Dask worker. They raise only for a fault of the cluster, never for one of a scan."""

from __future__ import annotations

from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from ksurf.core.errors import KsurfError
from ksurf.workflows.batch.jobs import BatchConfig, Job, JobResult
from ksurf.workflows.batch.worker import Worker, read_scans

if TYPE_CHECKING:
    from ksurf.methods.model_io import Model


def check_model(config: BatchConfig, model_sha256: str) -> None:
    """Load the model, and raise unless it has the hash of the client's model."""
    _create_worker(config, model_sha256)


def process_job(job: Job, config: BatchConfig, model_sha256: str, *, source_exists: bool) -> JobResult:
    """Read, compute and write one job. `source_exists` is whether the client sees the inputs."""
    if source_exists and not all(source.exists() for source in job.sources):
        raise KsurfError(f"{job.source} does not exist there. Mount the data at the same path on every machine.")
    worker = _create_worker(config, model_sha256)
    return worker.write_result(job, worker.compute_result(job, read_scans(job)))


def _create_worker(config: BatchConfig, model_sha256: str) -> Worker:
    worker = Worker(config)
    worker.model = _load_model(config.method, config.model_directory, config.device, config.thread_count, model_sha256)
    return worker


@lru_cache(maxsize=1)
def _load_model(
    method: str | None, model_directory: Path | None, device: str, thread_count: int | None, expected_sha256: str
) -> Model:
    config = BatchConfig(method=method, model_directory=model_directory, device=device, thread_count=thread_count)
    model = Worker(config).model
    if model.sha256 != expected_sha256:
        raise KsurfError(
            f"the worker has another model (SHA-256 {model.sha256[:12]}) than the client ({expected_sha256[:12]}). "
            "Give every machine the same model."
        )
    return model
