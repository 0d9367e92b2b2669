"""Batch enhancement of a list of files into one output directory: the workflow of `ksurf enhance`."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import Any, Unpack

from ksurf.core.errors import KsurfError
from ksurf.core.sessions import check_fused_scan_count
from ksurf.enhancement.inputs import (
    GridLike,
    get_target_grid_path,
    load_target_grid,
    parse_enhance_options,
    reject_bids_root,
)
from ksurf.enhancement.naming import assign_stems, check_output_directory, get_result_names, select_roles
from ksurf.enhancement.result_ownership import is_result_file
from ksurf.io.paths import get_stem
from ksurf.io.read_options import ReadKeywords, ReadOptions, expose_read_options
from ksurf.io.sidecars import read_metadata
from ksurf.workflows.batch.jobs import (
    DEFAULT_WORKER_TIMEOUT_SECONDS,
    BatchConfig,
    BatchResult,
    Job,
    JobResult,
    ResultCallback,
)
from ksurf.workflows.batch.quality_table import (
    QUALITY_TABLE_NAME,
    check_summary_writable,
    is_own_summary,
    update_quality_table,
)
from ksurf.workflows.batch.runner import run_jobs
from ksurf.workflows.batch.study import expand_study, selects_all_series

HEADER_FILE_SUFFIX = re.compile(r"\.hdr(\.gz)?$", re.IGNORECASE)
NO_SUITABLE_SERIES = "no series is a magnitude image of a brain in a trained contrast. Name one with `select`."
DATA_FILE_SUFFIX = re.compile(r"\.(img(\.gz)?|cfl)$", re.IGNORECASE)


@expose_read_options
def enhance_files(
    inputs: str | Path | Iterable[str | Path],
    folder: str | Path,
    *,
    method: str | None = None,
    model: str | Path | None = None,
    like: GridLike | None = None,
    fuse: bool = False,
    segment: bool = False,
    keep_contrast: bool = False,
    resolution: str | Sequence[float] | None = None,
    repair: bool = True,
    kspace: bool = False,
    variance: bool = False,
    dicom: bool = False,
    report: bool = False,
    force: bool = False,
    scheduler: str | None = None,
    worker_timeout: float = DEFAULT_WORKER_TIMEOUT_SECONDS,
    device: str = "auto",
    threads: int | None = None,
    on_result: ResultCallback | None = None,
    **read_options: Unpack[ReadKeywords],
) -> BatchResult:
    """Enhance scans and save their results, as `ksurf enhance` does.

    The model is loaded once, and results that are up to date are skipped. A scan that fails does not raise and does
    not stop the others: check ``counts["failed"]``. With several scans, a quality table is written too.

    Parameters
    ----------
    inputs : path or iterable of paths
        The scans: image files, k-space files or DICOM directories. ksurf's own outputs among them are ignored.
    folder : path
        The output directory.
    method : str, optional
        The name of the method. Defaults to that of `model`, or else "cascade".
    model : path, optional
        A model directory. Defaults to the model that ships for `method`.
    like : Grid, Volume, path or nibabel image, optional
        The output grid of every result, in the scans' world space.
    fuse : bool
        Compute one result from all `inputs`, as `fuse` does. It is named after the first. With
        ``select="all"``, fuse the series of each contrast of each study instead.
    segment : bool
        Also write the label map, and the tissue volumes in the record and the quality table.
    keep_contrast : bool
        Denoise and sharpen, but leave the contrast between tissues as it was scanned.
    resolution : str or sequence of float, optional
        The true resolution in mm along x, y and z of resampled or zero-filled images. By default, estimated.
    repair : bool
        Repair defects such as spikes and misaligned repeats, and reject data that contradict `fourier`.
    kspace : bool
        Also write the completed k-space.
    variance : bool
        Also write the ensemble variance.
    dicom : bool
        Also write derived DICOM series.
    report : bool
        Also write an HTML report for each scan.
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
        Called as ``on_result(job_result, done_count, total_count)`` after each scan.
    **read_options
        The keywords of `read`, for every input. ``select="all"`` takes every suitable series of a DICOM study.

    Returns
    -------
    BatchResult
        The status of each scan, and the path of the quality table.

    Raises
    ------
    KsurfError
        If an error concerns the whole batch: an invalid `folder`, model or grid, a BIDS root or nothing but ksurf's
        outputs in `inputs`, or a fault of the cluster.
    """
    if fuse and variance:
        raise KsurfError("a fused result has no ensemble variance. Leave out `variance=True` or `fuse=True`.")
    directory = Path(folder)
    check_output_directory(directory)
    sources, own_outputs = _partition_inputs(_list_input_paths(inputs), force=force)
    model_directory = None if model is None else Path(model)
    config = BatchConfig(
        method=method,
        model_directory=model_directory,
        target_grid=load_target_grid(like),
        options=parse_enhance_options(keep_contrast=keep_contrast, resolution=resolution, repair=repair),
        device=device,
        thread_count=threads,
        force=force,
        protected_paths=_list_protected_paths(sources, get_target_grid_path(like), model_directory),
        scheduler_address=scheduler,
        worker_timeout=worker_timeout,
    )
    roles = select_roles(kspace=kspace, dicom=dicom, report=report, variance=variance, segment=segment)
    jobs = _create_jobs(sources, directory, roles, _build_read_options(read_options))
    results = [
        JobResult(Job(path.name, path, directory, {}), "ignored", cause=_describe_own_output(path))
        for path in own_outputs
    ]
    if selects_all_series(jobs[0]):
        studies = [expand_study(job, fuse=fuse) for job in jobs]
        jobs = [job for study_jobs, _ in studies for job in study_jobs]
        results += [result for _, study_results in studies for result in study_results]
    elif fuse:
        jobs = [_merge_jobs(jobs)]
    return _run_batch(jobs, results, directory, config, on_result)


def _run_batch(
    jobs: Sequence[Job],
    early_results: Sequence[JobResult],
    directory: Path,
    config: BatchConfig,
    on_result: ResultCallback | None,
) -> BatchResult:
    if len(jobs) > 1:
        check_summary_writable(directory / QUALITY_TABLE_NAME)
    results = []
    table_path = None
    try:
        with closing(run_jobs(jobs, config)) as job_results:
            for result in chain(early_results, job_results):
                results.append(result)
                if on_result is not None:
                    on_result(result, len(results), len(early_results) + len(jobs))
    finally:  # the table also lists the scans of an interrupted batch
        if len(jobs) > 1 or is_own_summary(directory / QUALITY_TABLE_NAME):
            table_path = update_quality_table(results, directory)
    if all(result.status == "ignored" for result in results):
        raise KsurfError(results[len(early_results)].cause if jobs else NO_SUITABLE_SERIES)
    return BatchResult(results, table_path)


def _list_input_paths(inputs: str | Path | Iterable[str | Path]) -> list[Path]:
    paths = [Path(inputs)] if isinstance(inputs, str | PathLike) else [Path(path) for path in inputs]
    if not paths:
        raise KsurfError("`inputs` is empty. Give the path of one scan or more.")
    for path in paths:
        reject_bids_root(path)
    return paths


def _partition_inputs(paths: list[Path], *, force: bool) -> tuple[list[Path], list[Path]]:
    """Return the scans, and ksurf's own outputs, which a wildcard matches in a directory that holds both."""
    own_outputs = dict.fromkeys(path for path in paths if is_own_summary(path) or is_result_file(path))
    if sources := [path for path in paths if path not in own_outputs]:
        return sources, list(own_outputs)
    if force:
        return paths, []
    raise KsurfError(_describe_own_output(paths[0]))


def _describe_own_output(path: Path) -> str:
    return f"{path}: this is an output of ksurf. Give the original scan, or give this file alone with `force=True`."


def _list_protected_paths(
    sources: Sequence[Path], target_grid_path: Path | None, model_directory: Path | None
) -> tuple[Path, ...]:
    """List the input files of the whole batch, so that the result of one scan cannot replace another scan."""
    paths = list(sources)
    for source in sources:
        if source.is_file():
            paths += read_metadata(source).paths
    if target_grid_path is not None:
        paths.append(target_grid_path)
    if model_directory is not None:
        paths += model_directory.glob("*")
    return tuple(paths)


def _build_read_options(keywords: Mapping[str, Any]) -> ReadOptions:
    """File names become `Path` objects, which are redacted in tables and made absolute for a cluster."""
    paths = {name: Path(keywords[name]) for name in ("mask", "trajectory") if isinstance(keywords.get(name), str)}
    return ReadOptions.from_keywords({**keywords, **paths})


def _merge_jobs(jobs: Sequence[Job]) -> Job:
    """Return the job that fuses the sources of `jobs`."""
    check_fused_scan_count(len(jobs))
    (first,) = _create_jobs([jobs[0].source], jobs[0].output_directory, jobs[0].roles, jobs[0].options)
    return replace(first, other_sources=tuple(job.source for job in jobs[1:]))


def _create_jobs(paths: Sequence[Path], directory: Path, roles: frozenset[str], options: ReadOptions) -> list[Job]:
    """Return one job for each scan. A header file counts once together with its NIfTI or BART data file."""
    data_file_stems = {path.parent / get_stem(path) for path in paths if DATA_FILE_SUFFIX.search(path.name)}

    def is_paired_header(path: Path) -> bool:
        return bool(HEADER_FILE_SUFFIX.search(path.name)) and path.parent / get_stem(path) in data_file_stems

    stems_by_path = assign_stems(path for path in paths if not is_paired_header(path))
    return [
        Job(stems[0], path, directory, get_result_names(stems[0]), roles, options, stems=tuple(stems))
        for path, stems in stems_by_path.items()
    ]
