"""The persisted status of each scan of a BIDS data set: its failure log, or its entry in the result cache."""

import json
from collections.abc import Sequence
from pathlib import Path

import msgspec
import numpy as np

from ksurf.core.provenance import ResultRecord
from ksurf.enhancement.result_cache import has_intact_files, read_result_record
from ksurf.io.sidecars import read_metadata
from ksurf.outputs.atomic import atomic_output, recover_interrupted_writes
from ksurf.outputs.identity import compute_digest, identify_scan
from ksurf.outputs.locking import lock_for_writing
from ksurf.scans.scan import Scan
from ksurf.workflows.batch.bids_dataset import REQUIRED_ROLES
from ksurf.workflows.batch.bids_sessions import select_started_jobs
from ksurf.workflows.batch.jobs import Job, JobResult
from ksurf.workflows.batch.quality_table import write_quality_table
from ksurf.workflows.batch.worker import read_scans

LOG_FORMAT_VERSION = 1


class FailureLog(msgspec.Struct, frozen=True):
    format_version: int
    cause: str


def update_failure_log(result: JobResult, derivatives: Path) -> None:
    """Write or delete the job's failure log. Each job has its own file, so that participants can run concurrently."""
    path = _get_log_path(result.job, derivatives)
    is_foreign_file = path.exists() and _read_failure_log(path) is None
    if is_foreign_file:
        return
    if result.status != "failed":
        path.unlink(missing_ok=True)
        return
    log = FailureLog(LOG_FORMAT_VERSION, result.redacted_cause)
    with atomic_output(path.parent) as staging_directory:
        # Unlike msgspec, json escapes the surrogates of a file name that is not UTF-8.
        (staging_directory / path.name).write_text(json.dumps(msgspec.structs.asdict(log)))


def read_job_result(job: Job, derivatives: Path, *, verify: bool) -> JobResult:
    """Return the job's status on disk. Without `verify`, a result is checked only if its source is newer."""
    if log := _read_failure_log(_get_log_path(job, derivatives)):
        return JobResult(job, "failed", cause=log.cause)
    recover_interrupted_writes(job.output_directory)
    record = read_result_record(job.record_path)
    has_all_files = all((job.output_directory / job.names[role]).exists() for role in REQUIRED_ROLES)
    if record is None or job.validation_error or not has_all_files:
        return JobResult(job, "not run")
    if verify or _is_source_newer(job) or len(record.fusion[1:]) != len(job.other_sources):
        if not _is_source_unchanged(job, record):
            return JobResult(job, "out of date", cause="The scan or its sidecars changed after the result was written.")
        if not has_intact_files(record, job.output_directory, job.names):
            return JobResult(job, "out of date", cause="A file of the result changed after it was written.")
    return JobResult(job, "done", record, names=job.names)


def list_started_jobs(jobs: Sequence[Job], derivatives: Path) -> list[Job]:
    """Return the single `jobs`, but the fused job for each session that was run with `fuse`."""
    return select_started_jobs(jobs, lambda job: job.record_path.exists() or _get_log_path(job, derivatives).exists())


def refresh_quality_table(jobs: Sequence[Job], derivatives: Path) -> None:
    """Rewrite the table under the lock, so that the last of several concurrent runs sees every result."""
    with lock_for_writing(derivatives):
        results = [read_job_result(job, derivatives, verify=False) for job in list_started_jobs(jobs, derivatives)]
        write_quality_table(results, derivatives)


def _get_log_path(job: Job, derivatives: Path) -> Path:
    return derivatives / "logs" / f"{job.label.replace('/', '+')}.json"


def _read_failure_log(path: Path) -> FailureLog | None:
    try:
        return msgspec.convert(json.loads(path.read_bytes()), FailureLog)
    except (OSError, ValueError):
        return None


def _is_source_newer(job: Job) -> bool:
    """Compare change times, which a copy that preserves modification times also advances."""
    record_time = job.record_path.stat().st_ctime_ns
    inputs = [path for source in job.sources for path in (source, *read_metadata(source).paths)]
    return any(not path.exists() or path.stat().st_ctime_ns >= record_time for path in inputs)


def _is_source_unchanged(job: Job, record: ResultRecord) -> bool:
    scans = read_scans(job)
    if isinstance(scans, JobResult):
        return False
    if record.source is None:
        return record.fingerprint == _compute_fingerprint_0_2(scans[0], job, record)
    recorded_contents = [scan.content for scan in record.fusion] or [record.source.get("content") or ""]
    return recorded_contents == [identify_scan(scan).content for scan in scans]


def _compute_fingerprint_0_2(scan: Scan, job: Job, record: ResultRecord) -> str:
    """Return the fingerprint that ksurf 0.2.0 gave a BIDS image, which is all that identifies its source."""
    shape = scan.grid.shape
    layout = f"Layout(shape={shape}, named_shape={shape}, axes=('x', 'y', 'z'))".encode()
    scan_fields = [scan.data, (), None, None, scan.thickness_mm, scan.oriented, None, None, shape, 0.0]
    context = [record.ksurf_version, record.model.sha256, np.frombuffer(layout, np.uint8)]
    sidecars = {role: sidecar for role, sidecar in job.sidecars.items() if role in REQUIRED_ROLES}
    outputs = [tuple(record.assumptions), sorted(REQUIRED_ROLES), sidecars]
    return compute_digest([*scan_fields, shape, scan.grid.affine, *context, *outputs])
