"""The records of a batch: its configuration, the job for each scan, and their results."""

import os
import re
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from ksurf.core.enhance_options import DEFAULT_OPTIONS, EnhanceOptions
from ksurf.core.errors import KsurfError
from ksurf.core.geometry import Grid
from ksurf.core.parameters import format_for_cli
from ksurf.core.provenance import ResultRecord
from ksurf.enhancement.result_cache import Sidecars
from ksurf.io.read_options import ReadOptions
from ksurf.io.series import Series
from ksurf.methods.registry import parse_method_name
from ksurf.outputs.records import RECORD_ROLE

DEFAULT_WORKER_TIMEOUT_SECONDS = 600.0

type JobStatus = Literal["done", "skipped", "ignored", "failed", "not run", "out of date"]


@dataclass(frozen=True, eq=False, kw_only=True)
class BatchConfig:
    """The settings common to all jobs. `force` bypasses the result cache. No job replaces `protected_paths`."""

    method: str | None = None
    model_directory: Path | None = None
    target_grid: Grid | None = None
    options: EnhanceOptions = DEFAULT_OPTIONS
    device: str = "auto"
    thread_count: int | None = None
    force: bool = False
    protected_paths: tuple[Path, ...] = ()
    scheduler_address: str | None = None
    worker_timeout: float = DEFAULT_WORKER_TIMEOUT_SECONDS  # how long a Dask cluster may have no worker

    def __post_init__(self) -> None:
        if self.method:
            parse_method_name(self.method)
        if self.thread_count is not None and self.thread_count < 1:
            raise KsurfError(f"`threads` must be 1 or more, got {self.thread_count}.")
        if self.scheduler_address and not self.worker_timeout > 0:
            raise KsurfError(f"`worker_timeout` must be above 0 seconds, got {self.worker_timeout:g}.")


@dataclass(frozen=True, eq=False)
class Job:
    """The enhancement of one scan, or the fusion of several.

    Attributes
    ----------
    label
        The scan's name in tables.
    source
        The input file or directory.
    names
        The file name in `output_directory` for every role that the result can have.
    roles
        The roles to write.
    validation_error
        Why the job cannot run at all, if so.
    group
        Scans of one group, such as a contrast, are expected to have similar quality indicators.
    stems
        If given, the names also depend on which scan of `source` is selected, and on earlier results of `source`.
    other_sources
        The inputs that are fused with `source`.
    series
        The series of each source, if that is a DICOM study.
    """

    label: str
    source: Path
    output_directory: Path
    names: dict[str, str]
    roles: frozenset[str] = frozenset()
    options: ReadOptions = field(default_factory=ReadOptions)
    sidecars: Sidecars = field(default_factory=dict)
    validation_error: str | None = None
    group: str = ""
    stems: tuple[str, ...] = ()
    other_sources: tuple[Path, ...] = ()
    series: tuple[Series, ...] = ()

    @property
    def sources(self) -> tuple[Path, ...]:
        return self.source, *self.other_sources

    @property
    def display_name(self) -> str:
        """The input's name in messages."""
        return f"{self.source}, {' + '.join(item.name for item in self.series)}" if self.series else str(self.source)

    @property
    def record_path(self) -> Path:
        return self.output_directory / self.names[RECORD_ROLE]


@dataclass(frozen=True, eq=False, repr=False)
class JobResult:
    """The result of one scan of a batch.

    Attributes
    ----------
    job : Job
        The job. ``job.source`` is the path of the input.
    status : str
        "done", "failed", "skipped" if the result was up to date, or "ignored" if the input is ksurf's own output
        or an unsuitable series of a study.
        The BIDS group level also reports "not run" and "out of date".
    record : ResultRecord or None
        The typed form of the result's JSON file, if the status is "done" or "skipped". For example,
        ``record.warnings`` and ``record.quality.agreement``.
    cause : str
        Why there is no result.
    names : mapping of str to str
        The file name for each role, if there is a result.
    choices : mapping of str to str
        The scans to `select` from, if the input has several. They may identify the patient, and are never stored.
    traceback : str
        The formatted traceback, if a bug in ksurf caused the failure. It is never stored.
    """

    job: Job
    status: JobStatus
    record: ResultRecord | None = None
    cause: str = ""
    names: Mapping[str, str] = field(default_factory=dict)
    choices: Mapping[str, str] = field(default_factory=dict)
    traceback: str = ""

    def get_path(self, role: str) -> Path:
        """Return the path of one file of the result.

        Parameters
        ----------
        role : str
            "enhanced", "uncertainty", "preview", "record", or another key of `names`.

        Returns
        -------
        pathlib.Path
            The path. An optional file exists only if it was requested.

        Raises
        ------
        KeyError
            If there is no result, or it cannot have a file of that role.
        """
        return self.job.output_directory / self.names[role]

    @property
    def label(self) -> str:
        """The scan's name in the quality table."""
        return self.get_path(RECORD_ROLE).stem if self.job.stems and self.names else self.job.label

    @property
    def redacted_cause(self) -> str:
        """`cause` as tables and logs store it: without the input and output directories, which may name the patient."""
        job = self.job
        cause = format_for_cli(self.cause)
        for source in (job.source.absolute(), job.source):
            cause = cause.replace(f"{source}: ", "")
        files = (*job.sources, job.options.mask, job.options.trajectory)
        directories = {job.output_directory, *(file.parent for file in files if isinstance(file, Path))}
        directories |= {directory.absolute() for directory in directories}
        spellings = [str(directory) for directory in directories if directory.name]
        for spelling in sorted(spellings, key=len, reverse=True):
            cause = cause.replace(f"{spelling}{os.sep}", "")
            # A write error names the directory itself, followed by the system's reason in parentheses.
            cause = re.sub(rf"(?<= ){re.escape(spelling)}(?= \()", "the output directory", cause)
        return cause

    def __repr__(self) -> str:
        return f"<JobResult: {self.label}, {self.status}>"


@dataclass(frozen=True, eq=False, repr=False)
class BatchResult:
    """The results of `enhance_files` or `bids`.

    Attributes
    ----------
    results : list of JobResult
        One for each scan, in order of completion.
    table_path : pathlib.Path or None
        The quality table, if it was written.
    report_path : pathlib.Path or None
        The HTML quality report, which the BIDS group level writes.
    """

    results: list[JobResult]
    table_path: Path | None = None
    report_path: Path | None = None

    @property
    def counts(self) -> Counter[str]:
        """The number of scans by status. A status that does not occur counts 0."""
        return Counter(result.status for result in self.results)

    def __repr__(self) -> str:
        return f"<BatchResult: {', '.join(f'{count} {status}' for status, count in self.counts.items())}>"


# Called with a job's result, the number of finished jobs, and the number of all jobs.
type ResultCallback = Callable[[JobResult, int, int], object]
