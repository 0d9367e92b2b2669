"""Terminal output of a batch: each scan's messages and result path, a progress bar, and a closing summary."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import TYPE_CHECKING, Self

from ksurf.cli import terminal
from ksurf.core.errors import MAX_LISTED_CHOICES
from ksurf.io.paths import get_stem

if TYPE_CHECKING:
    from rich.progress import Progress

    from ksurf.core.provenance import Provenance
    from ksurf.workflows.batch.jobs import BatchResult, JobResult


class BatchProgress:
    """Reports the progress of a batch on stderr: a bar on a terminal, and otherwise one counted line per scan.

    A batch of one scan has neither progress nor a summary. `input_count` is None if the number of scans is unknown
    until the first one finishes.
    """

    def __init__(self, input_count: int | None = None) -> None:
        self._start_time = time.perf_counter()
        self._bar = None if input_count == 1 or terminal.is_quiet() else _create_progress_bar(input_count)

    def __enter__(self) -> Self:
        if self._bar is not None:
            self._bar.start()
        return self

    def __exit__(self, *_exception_info: object) -> None:
        if self._bar is not None:
            self._bar.stop()

    def report_result(self, result: JobResult, done_count: int, total_count: int) -> None:
        """Print a scan's messages and result path, and advance the progress."""
        with self._suspend_bar():
            _print_job_result(result)
            terminal.print_info(f"{result.job.source}: finished {self._format_elapsed_time()} after the start")
        self.report_progress(result, done_count, total_count)

    def report_progress(self, result: JobResult, done_count: int, total_count: int) -> None:
        if self._bar is not None:
            self._bar.update(self._bar.task_ids[0], completed=done_count, total=total_count, refresh=True)
        elif total_count > 1:
            terminal.print_status(f"[{done_count}/{total_count}] {result.status}: {result.job.display_name}")

    def print_summary(self, batch: BatchResult) -> None:
        if len(batch.results) <= 1:
            return
        counts = ", ".join(f"{count} {status}" for status, count in sorted(batch.counts.items()))
        summary = f"{len(batch.results)} scans in {self._format_elapsed_time()}: {counts}."
        if warning_count := sum(bool(result.record.warnings) for result in batch.results if result.record is not None):
            summary += f" Results with warnings: {warning_count}."
        if batch.table_path is not None:
            summary += f" Quality table: {batch.table_path}"
        terminal.print_status(summary)

    def _format_elapsed_time(self) -> str:
        return terminal.format_duration(time.perf_counter() - self._start_time)

    @contextmanager
    def _suspend_bar(self) -> Iterator[None]:
        """Erase the bar while lines are printed, because stdout and stderr may be the same terminal."""
        if self._bar is not None:
            self._bar.stop()
        yield
        if self._bar is not None:
            self._bar.start()


def _create_progress_bar(total_count: int | None) -> Progress | None:
    """Return a progress bar, or None if stderr is not a terminal that can redraw a line."""
    if not sys.stderr.isatty():
        return None
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True)
    if not console.is_interactive:
        return None
    bar = progress.Progress(
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        "scans, elapsed",
        progress.TimeElapsedColumn(),
        "remaining",
        progress.TimeRemainingColumn(),
        console=console,
        transient=True,
        redirect_stdout=False,  # result paths must stay on stdout
        speed_estimate_period=float("inf"),  # one scan can take longer than the default window of 30 s
    )
    bar.add_task("", total=total_count)
    return bar


def _print_job_result(result: JobResult) -> None:
    source = result.job.display_name
    if result.status == "failed":
        _print_job_failure(result)
        return
    if result.record is None:
        cause = result.cause if result.job.series else "ksurf wrote it."
        terminal.print_note(f"{source}: skipped, because {cause}")
        return
    for description in _describe_provenance(result.record):
        terminal.print_info(f"{source}: {description}")
    for assumption in result.record.assumptions:
        terminal.print_note(f"{source}: {assumption}")
    for repair in result.record.repairs:
        terminal.print_repair(f"{source}: {repair.message}")
    for name, estimate in (result.record.volumes_ml or {}).items():
        interval = f"90% interval {estimate.low:g} to {estimate.high:g}"
        terminal.print_note(f"{source}: {name.replace('_', ' ')} {estimate.value:g} ml ({interval})")
    if result.status == "skipped":
        terminal.print_note(f"{source}: the result is up to date.")
    if result.job.stems and result.label != get_stem(result.job.source):
        terminal.print_note(f"{source}: the result is named {result.label}.")
    for warning in result.record.warnings:
        terminal.print_warning(f"{source}: {warning}")
    terminal.print_line(result.get_path("enhanced"))


def _print_job_failure(result: JobResult) -> None:
    if result.traceback:
        terminal.print_traceback(result.traceback)
        terminal.print_error(f"{result.cause} {terminal.BUG_NOTICE}")
        return
    terminal.print_error(result.cause.replace(str(result.job.source), result.job.display_name, 1))
    for name, description in islice(result.choices.items(), MAX_LISTED_CHOICES):
        terminal.print_diagnostic("choice", f"{name}: {description}")


def _describe_provenance(provenance: Provenance) -> list[str]:
    scan = provenance.input
    shape = " x ".join(map(str, scan.shape))
    voxel_size = " x ".join(f"{size:.3g}" for size in scan.voxel_mm)
    return [
        f"read {scan.format} {scan.kind}, {shape} voxels of {voxel_size} mm, orientation {scan.orientation}, "
        f"{terminal.format_count(scan.coil_count, 'coil')}, {scan.sampling_fraction:.0%} sampled, SNR {scan.snr:g}",
        f"method {provenance.method}, model SHA-256 {provenance.model.sha256[:12]}, "
        f"device {provenance.device}, precision {provenance.precision}",
    ]
