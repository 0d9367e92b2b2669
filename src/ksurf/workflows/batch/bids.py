"""The BIDS App: the participant and group levels of `ksurf bids`."""

from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from ksurf.core.errors import KsurfError
from ksurf.enhancement.inputs import parse_enhance_options
from ksurf.enhancement.naming import check_output_directory
from ksurf.io.read_options import ReadOptions
from ksurf.workflows.batch.bids_dataset import find_jobs
from ksurf.workflows.batch.bids_derivatives import check_derivatives_directory, initialize_derivatives
from ksurf.workflows.batch.bids_sessions import fuse_jobs
from ksurf.workflows.batch.bids_status import (
    list_started_jobs,
    read_job_result,
    refresh_quality_table,
    update_failure_log,
)
from ksurf.workflows.batch.jobs import DEFAULT_WORKER_TIMEOUT_SECONDS, BatchConfig, BatchResult, Job, ResultCallback
from ksurf.workflows.batch.quality_report import write_quality_report
from ksurf.workflows.batch.quality_table import QUALITY_TABLE_NAME, check_summary_writable, write_quality_table
from ksurf.workflows.batch.runner import run_jobs


def bids(
    dataset: str | Path,
    folder: str | Path,
    level: str = "participant",
    *,
    participant_labels: str | Iterable[str] | None = None,
    session_labels: str | Iterable[str] | None = None,
    report: bool = False,
    fuse: bool = False,
    segment: bool = False,
    method: str | None = None,
    model: str | Path | None = None,
    contrast: str | None = None,
    keep_contrast: bool = False,
    resolution: str | Sequence[float] | None = None,
    repair: bool = True,
    force: bool = False,
    scheduler: str | None = None,
    worker_timeout: float = DEFAULT_WORKER_TIMEOUT_SECONDS,
    device: str = "auto",
    threads: int | None = None,
    on_result: ResultCallback | None = None,
) -> BatchResult:
    """Enhance every T1w, T2w and FLAIR image of a BIDS data set, or summarize the results, as `ksurf bids` does.

    Results that are up to date are skipped. A scan that fails does not raise and does not stop the others: check
    ``counts["failed"]``.

    Parameters
    ----------
    dataset : path
        The root of the BIDS data set.
    folder : path
        The root of the derivatives.
    level : str
        "participant" enhances the scans. "group" verifies the results and writes the HTML quality report; of the
        keywords, it uses only the labels and `on_result`. Both write the quality table.
    participant_labels : str or iterable of str, optional
        Only these participants, with or without "sub-".
    session_labels : str or iterable of str, optional
        Only these sessions, with or without "ses-".
    report : bool
        Also write an HTML report for each scan.
    fuse : bool
        Compute one result from the scans of each session and contrast, as `fuse` does.
    segment : bool
        Also write a label map, and the tissue volumes in the sidecar and the quality table.
    method : str, optional
        The name of the method. Defaults to that of `model`, or else "cascade".
    model : path, optional
        A model directory. Defaults to the model that ships for `method`.
    contrast : str, optional
        The contrast of every scan, as for `read`. By default, that of each scan's suffix and sidecars.
    keep_contrast : bool
        Denoise and sharpen, but leave the contrast between tissues as it was scanned.
    resolution : str or sequence of float, optional
        The true resolution in mm along x, y and z of resampled or zero-filled images. By default, estimated.
    repair : bool
        Repair defects such as spikes and misaligned repeats, and reject data that contradict `fourier`.
    force : bool
        Recompute results that are up to date, and replace ksurf's results for another source.
    scheduler : str, optional
        The address of a Dask scheduler whose workers run the jobs.
    worker_timeout : float
        How many seconds the Dask cluster may have no worker.
    device : str
        "auto", "cpu", "cuda", "cuda:N" or "mps".
    threads : int, optional
        The number of PyTorch's CPU threads, which stays set in the process. Defaults to one for each core.
    on_result : callable, optional
        Called as ``on_result(job_result, done_count, total_count)`` after each scan, at either level.

    Returns
    -------
    BatchResult
        The status of each selected scan, and the paths of the quality table and report.

    Raises
    ------
    KsurfError
        If an error concerns the whole batch: an unknown level or label, no scans, a `folder` that holds another data
        set, an invalid model, a fault of the cluster, or no results at the group level.
    """
    dataset = Path(dataset)
    directory = Path(folder)
    if level.lower() not in ("participant", "group"):
        raise KsurfError(f"the analysis level {level!r} is unknown. Give participant or group.")
    check_output_directory(directory, example=str(dataset / "derivatives" / "ksurf"))
    jobs = find_jobs(dataset, directory, participant_labels, session_labels, report=report, segment=segment)
    check_derivatives_directory(dataset, directory)
    check_summary_writable(directory / QUALITY_TABLE_NAME)
    if level.lower() == "group":
        return _run_group_level(list_started_jobs(jobs, directory), directory, on_result)
    config = BatchConfig(
        method=method,
        model_directory=None if model is None else Path(model),
        options=parse_enhance_options(keep_contrast=keep_contrast, resolution=resolution, repair=repair),
        device=device,
        thread_count=threads,
        force=force,
        scheduler_address=scheduler,
        worker_timeout=worker_timeout,
    )
    read_options = ReadOptions(contrast=contrast)
    jobs = [replace(job, options=read_options) for job in jobs]
    submitted_jobs = fuse_jobs(jobs) if fuse else jobs
    initialize_derivatives(dataset, directory, report=report)
    results = []
    try:
        with closing(run_jobs(submitted_jobs, config)) as job_results:
            for result in job_results:
                update_failure_log(result, directory)
                results.append(result)
                if on_result is not None:
                    on_result(result, len(results), len(submitted_jobs))
    finally:  # the table lists every scan of the data set, also after an interruption
        if results:
            is_subset = participant_labels or session_labels
            refresh_quality_table(find_jobs(dataset, directory) if is_subset else jobs, directory)
    return BatchResult(results, directory / QUALITY_TABLE_NAME)


def _run_group_level(jobs: Sequence[Job], directory: Path, on_result: ResultCallback | None) -> BatchResult:
    results = []
    for job in jobs:
        results.append(read_job_result(job, directory, verify=True))
        if on_result is not None:
            on_result(results[-1], len(results), len(jobs))
    if all(result.status == "not run" for result in results):
        raise KsurfError(f"{directory} holds no results yet. Run the participant level first.")
    table_path = write_quality_table(results, directory)
    report_path = write_quality_report(results, directory)
    return BatchResult(results, table_path, report_path)
