"""The command `ksurf bids`, with the arguments and options of a BIDS App."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Literal

import ksurf
from ksurf.cli import options, terminal
from ksurf.cli.batch_progress import BatchProgress
from ksurf.cli.options import create_argument, create_flag, create_option
from ksurf.cli.parsing import Subcommand
from ksurf.core.errors import KsurfError

EXAMPLES = (
    "ksurf bids study derivatives participant",
    "ksurf bids study derivatives participant --participant-label 01 02",
    "ksurf bids study derivatives participant --fuse --segment",
    "ksurf bids study derivatives group",
)

AnalysisLevel = Annotated[
    Literal["participant", "group"], create_argument("LEVEL", "Whether to enhance the scans or summarize the results.")
]
ParticipantLabels = Annotated[
    list[str] | None,
    create_option("LABEL...", "Only these participants.", "--participant-label", "--participant_label"),
]
SessionLabels = Annotated[
    list[str] | None, create_option("LABEL...", "Only these sessions.", "--session-label", "--session_label")
]
SkipValidator = Annotated[
    bool, create_flag("Has no effect: ksurf does not run the BIDS validator.", "--skip-bids-validator")
]


class BidsCommand(Subcommand):
    variadic_parameters = ("participant_labels", "session_labels")


def run_bids(
    *,
    dataset: Annotated[Path, create_argument("BIDS_DIR", "The root of a BIDS dataset.")],
    output_directory: Annotated[Path, create_argument("OUT_DIR", "The root of the derivatives.")],
    level: AnalysisLevel,
    extra_labels: Annotated[list[str] | None, create_argument("LABEL", "", hidden=True)] = None,
    participant_labels: ParticipantLabels = None,
    session_labels: SessionLabels = None,
    skip_bids_validator: SkipValidator = False,
    method: options.Method = None,
    model: options.ModelDirectory = None,
    contrast: options.ScanContrast = None,
    fuse: Annotated[
        bool, create_flag("Fuse the scans of each session and contrast into one result.", "--fuse")
    ] = False,
    segment: options.Segment = False,
    keep_contrast: options.KeepContrast = False,
    resolution: options.Resolution = None,
    no_repair: options.NoRepair = False,
    report: options.Report = False,
    force: options.ForceRerun = False,
    device: options.Device = "auto",
    thread_count: Annotated[int | None, options.create_threads_option("--n-cpus")] = None,
    scheduler: options.Scheduler = None,
    worker_timeout: options.WorkerTimeout = options.DEFAULT_WORKER_TIMEOUT,
) -> None:
    """Enhance every T1w, T2w and FLAIR image of a BIDS dataset.

    A rerun skips the results that are up to date. The spellings of BIDS Apps, such as --participant_label and
    --n_cpus, are also accepted.
    """
    if extra_labels and not participant_labels:
        raise KsurfError(f"{extra_labels[0]} is one argument too many. Put --participant-label before labels.")
    with BatchProgress() as progress:
        batch = ksurf.bids(
            dataset,
            output_directory,
            level,
            participant_labels=[*(participant_labels or ()), *(extra_labels or ())],
            session_labels=session_labels,
            report=report,
            fuse=fuse,
            segment=segment,
            method=method,
            model=model,
            contrast=contrast,
            keep_contrast=keep_contrast,
            resolution=resolution,
            repair=not no_repair,
            force=force,
            scheduler=scheduler,
            worker_timeout=worker_timeout,
            device=device,
            threads=thread_count,
            on_result=progress.report_progress if level == "group" else progress.report_result,
        )
    progress.print_summary(batch)
    if level == "group":
        _print_group_result(batch)
    elif failure_count := batch.counts["failed"]:
        raise KsurfError(f"{failure_count} of {len(batch.results)} scans failed. {batch.table_path} gives the causes.")


def _print_group_result(batch: ksurf.BatchResult) -> None:
    terminal.print_line(str(batch.table_path))
    terminal.print_line(str(batch.report_path))
    if stale_count := batch.counts["out of date"]:
        terminal.print_warning(f"{stale_count} result(s) are out of date. Run the participant level again.")
