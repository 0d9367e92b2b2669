"""The jobs for every suitable series of a DICOM study: `select="all"`."""

from collections import defaultdict
from dataclasses import replace
from itertools import batched

from ksurf.core.errors import KsurfError
from ksurf.core.sessions import MAX_FUSED_SCAN_COUNT
from ksurf.io.format_detection import detect_format
from ksurf.io.series import Series
from ksurf.workflows.batch.jobs import Job, JobResult
from ksurf.workflows.batch.worker import capture_job_error

ALL_SERIES = "all"


def selects_all_series(job: Job) -> bool:
    return str(job.options.select).strip().lower() == ALL_SERIES


def expand_study(job: Job, *, fuse: bool) -> tuple[list[Job], list[JobResult]]:
    """Return the jobs of the study `job.source`, and the results of its skipped series or of its failure."""
    job = replace(job, options=replace(job.options, select=None))
    series = capture_job_error(job, lambda: _list_study(job))
    if isinstance(series, JobResult):
        return [], [series]
    skipped = [
        JobResult(_create_job(job, (item,)), "ignored", cause=item.skip_cause) for item in series if item.skip_cause
    ]
    groups = defaultdict(list)
    for item in series:
        if not item.skip_cause:
            groups[item.fusion_key if fuse and item.fusion_key else item.name].append(item)
    sessions = [session for group in groups.values() for session in batched(group, MAX_FUSED_SCAN_COUNT, strict=False)]
    return [_create_job(job, session) for session in sessions], skipped


def _list_study(job: Job) -> list[Series]:
    from ksurf.io.readers.dicom.study import list_series  # pydicom is slow to import

    if not job.source.exists() or detect_format(job.source)[0] != "dicom":
        raise KsurfError(f'{job.source}: `select="all"` takes a DICOM directory or archive. Check the path.')
    return list_series(job.source, job.options)


def _create_job(job: Job, session: tuple[Series, ...]) -> Job:
    return replace(
        job, label=f"{job.label}_{session[0].name}", series=session, other_sources=(job.source,) * (len(session) - 1)
    )
