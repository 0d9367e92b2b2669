"""The three stages of a job: read, compute and write. An error in any of them fails that job alone."""

from __future__ import annotations

import traceback
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING

from ksurf.core.errors import (
    OUT_OF_MEMORY,
    KsurfError,
    OwnOutputError,
    SelectionRequiredError,
    is_out_of_memory,
    is_system_error,
    prefix_errors,
    summarize_error,
)
from ksurf.enhancement.checks import NO_VOLUME_CALIBRATION
from ksurf.enhancement.naming import get_result_names
from ksurf.enhancement.patients import check_same_patient
from ksurf.enhancement.result_cache import compute_fingerprint, find_cached_record
from ksurf.enhancement.result_ownership import create_result_set
from ksurf.io.reading import read, read_series
from ksurf.methods.registry import check_options
from ksurf.outputs.atomic import recover_interrupted_writes
from ksurf.outputs.ownership import OutputSet
from ksurf.outputs.records import RECORD_ROLE
from ksurf.scans.scan import Scan
from ksurf.workflows.batch.jobs import BatchConfig, Job, JobResult

if TYPE_CHECKING:  # PyTorch loads only once a scan has been read, so that bad input is rejected at once
    from ksurf.enhancement.result import Result
    from ksurf.methods.model_io import Model


@dataclass(frozen=True, eq=False)
class PendingResult:
    """A computed result that has not been written yet."""

    result: Result
    result_set: OutputSet


def capture_job_error[T](job: Job, stage: Callable[[], T]) -> T | JobResult:
    """Return the value of `stage` or, if it raises, the job's final result."""
    try:
        return stage()
    except OwnOutputError as error:
        return JobResult(job, "ignored", cause=str(error))
    except SelectionRequiredError as error:
        return JobResult(job, "failed", cause=str(error), choices=error.choices)
    except KsurfError as error:
        return JobResult(job, "failed", cause=str(error))
    except Exception as error:  # no error of one scan may end the batch
        if is_out_of_memory(error):
            return JobResult(job, "failed", cause=f"{job.source}: {OUT_OF_MEMORY}")
        cause = f"{job.source}: unexpected {type(error).__name__} ({summarize_error(error)})."
        traceback_text = "" if is_system_error(error) else traceback.format_exc()
        return JobResult(job, "failed", cause=cause, traceback=traceback_text)


def read_scans(job: Job) -> list[Scan] | JobResult:
    return capture_job_error(job, partial(_read_checked_scans, job))


def _read_checked_scans(job: Job) -> list[Scan]:
    if job.validation_error:
        raise KsurfError(f"{job.source}: {job.validation_error}")
    if job.series:
        scans = [read_series(job.source, series, job.options) for series in job.series]
    else:
        scans = [read(source, **vars(job.options)) for source in job.sources]
    for source, scan in zip(job.sources, scans, strict=True):
        if scan.source.is_own_output and job.options.select is None:
            error_type = KsurfError if job.other_sources else OwnOutputError
            raise error_type(
                f"{source}: this series is an output of ksurf. Give the original scan, or name it with `select`."
            )
    if "kspace" in job.roles and scans[0].mask is None:
        raise KsurfError(f"{job.source}: the scan is not Cartesian k-space, so leave out `kspace=True`.")
    with prefix_errors(job.source):
        check_same_patient(scans)
    return scans


class Worker:
    """Computes and writes jobs with one model. A stage passes on the `JobResult` of a job that has already ended."""

    def __init__(self, config: BatchConfig) -> None:
        self.config = config

    @cached_property
    def model(self) -> Model:
        """The model, loaded once. An error here would be the same for every scan, so it ends the batch."""
        import torch

        from ksurf.core.devices import choose_device
        from ksurf.methods.model_io import load_model

        if self.config.thread_count:
            torch.set_num_threads(self.config.thread_count)
        choose_device(self.config.device)
        model = load_model(self.config.model_directory, self.config.method)
        check_options(model, self.config.options)
        return model

    def preload_model(self) -> None:
        """Load `model` now. If that fails, its first use raises the error again, after any error of the first scan."""
        with suppress(KsurfError):
            _ = self.model

    def compute_result(self, job: Job, scans: Sequence[Scan] | JobResult) -> PendingResult | JobResult:
        """Enhance or fuse `scans`, unless the result cache has their result."""
        if isinstance(scans, JobResult):
            return scans
        model = self.model
        if "variance" in job.roles and len(model.members) < 2:
            raise KsurfError("the model is not an ensemble, so it has no variance. Leave out `variance=True`.")
        if "segmentation" in job.roles and not model.manifest.calibration.volume_errors:
            raise KsurfError(NO_VOLUME_CALIBRATION)
        return capture_job_error(job, partial(self._enhance_unless_cached, job, scans, model))

    def write_result(self, job: Job, pending: PendingResult | JobResult) -> JobResult:
        if isinstance(pending, JobResult):
            return pending
        return capture_job_error(job, partial(_write_pending_result, job, pending))

    def _enhance_unless_cached(self, job: Job, scans: Sequence[Scan], model: Model) -> PendingResult | JobResult:
        config = self.config
        with prefix_errors(job.source):
            recover_interrupted_writes(job.output_directory)
            result_set = self._locate_result_set(job, scans)
            fingerprint = compute_fingerprint(scans, config.target_grid, model.sha256, config.options, job.sidecars)
            if record := find_cached_record(result_set, job.roles, fingerprint):
                return JobResult(job, "skipped", record, names=result_set.names)
            result_set.check_writable(job.roles)
            return PendingResult(self._enhance_scans(scans, model), result_set)

    def _enhance_scans(self, scans: Sequence[Scan], model: Model) -> Result:
        config = self.config
        if len(scans) == 1:
            from ksurf.enhancement.enhance import enhance_scan

            return enhance_scan(scans[0], config.options, model=model, like=config.target_grid, device=config.device)
        from ksurf.enhancement.fuse import fuse_scans

        return fuse_scans(scans, config.options, model=model, like=config.target_grid, device=config.device)

    def _locate_result_set(self, job: Job, scans: Sequence[Scan]) -> OutputSet:
        """Return the output set under the job's own stem or, if an earlier run gave this source a longer one, that."""
        candidates = [get_result_names(stem, scans[0].source.selection) for stem in job.stems] or [job.names]
        for names in candidates:
            if (job.output_directory / names[RECORD_ROLE]).exists():
                result_set = self._create_result_set(job, scans, names)
                if result_set.source.matches_record(result_set.read_record() or {}, job.output_directory):
                    return result_set
        return self._create_result_set(job, scans, candidates[0])

    def _create_result_set(self, job: Job, scans: Sequence[Scan], names: Mapping[str, str]) -> OutputSet:
        protected_paths = [*self.config.protected_paths, *(path for scan in scans[1:] for path in scan.source.paths)]
        return create_result_set(
            scans[0], job.output_directory, names, force=self.config.force, protected_paths=protected_paths
        )


def _write_pending_result(job: Job, pending: PendingResult) -> JobResult:
    from ksurf.enhancement.result_writer import write_result

    with prefix_errors(job.source):
        record = write_result(pending.result, pending.result_set, job.roles, job.sidecars)
    return JobResult(job, "done", record, names=pending.result_set.names)
