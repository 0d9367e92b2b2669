"""The command `ksurf evaluate`."""

from __future__ import annotations

import time
from pathlib import Path
from typing import Annotated, Any

import ksurf
from ksurf.cli import options, terminal
from ksurf.cli.compute import configure_compute
from ksurf.cli.options import SIMULATION_SECTION, create_argument, create_flag, create_option

EXAMPLES = (
    "ksurf evaluate references -o scores --method zero-filled --method cascade",
    "ksurf evaluate references -o scores --outputs other=results",
)

Methods = Annotated[
    list[options.MethodName] | None, create_option("NAME", "A method to score; repeatable.", "--method")
]
Models = Annotated[list[str] | None, create_option("[NAME=]DIR", "A trained model to score; repeatable.", "--model")]
Outputs = Annotated[list[str] | None, create_option("[NAME=]DIR", "Another tool's results to score; repeatable.")]
AsImage = Annotated[
    bool, create_flag("Simulate magnitude images instead of k-space.", "--as-image", section=SIMULATION_SECTION)
]


def run_evaluate(
    *,
    references: Annotated[Path, create_argument("REFERENCES", "A high-field NIfTI file, or a directory of them.")],
    output_directory: options.OutputDirectory,
    methods: Methods = None,
    models: Models = None,
    outputs: Outputs = None,
    scans: Annotated[Path | None, create_option("DIR", "Low-field scans; by default they are simulated.")] = None,
    fuse: Annotated[bool, create_flag("Fuse all scans of each reference, or a simulated session.", "--fuse")] = False,
    baseline: Annotated[
        str | None, create_option("NAME", "The baseline of the paired differences; by default the first.")
    ] = None,
    fit_scale: Annotated[bool, create_flag("Fit each image's intensity scale to its reference (the default).")] = True,
    force: options.ForceReplace = False,
    scanner: options.Scanner = "64mT",
    pattern: options.Pattern = None,
    sampling_fraction: options.SamplingFraction = None,
    planes: options.Planes = None,
    seed: options.Seed = 0,
    as_image: AsImage = False,
    device: options.Device = "auto",
    thread_count: options.ThreadCount = None,
    **read_options: Any,
) -> None:
    """Score methods, or any tool's output files, against references.

    The read options apply to the files in --scans.
    """
    start_time = time.perf_counter()
    configure_compute(device, thread_count)
    terminal.print_info(f"references {references}, scans {scans or 'simulated'}")
    terminal.print_info(f"models {', '.join(models or ['shipped'])}")
    simulation = {"scanner": scanner, "pattern": pattern, "rate": sampling_fraction, "seed": seed, "as_image": as_image}
    evaluation = ksurf.evaluate(
        references,
        methods or (),
        models=[_parse_labeled_directory(text) for text in models or ()],
        outputs=[_parse_labeled_directory(text) for text in outputs or ()],
        scans=scans,
        fuse=fuse,
        reading=read_options,
        simulation=simulation | {"planes": planes},
        baseline=baseline,
        fit_scale=fit_scale,
        output_directory=output_directory,
        force=force,
        device=device,
        quiet=terminal.is_quiet(),
    )
    _print_evaluation(evaluation, output_directory, time.perf_counter() - start_time)


def _parse_labeled_directory(text: str) -> Path | tuple[str, Path]:
    """Parse [NAME=]DIR. An existing path is never split, because it may contain an equals sign."""
    if Path(text).exists() or "=" not in text:
        return Path(text)
    label, _, directory = text.partition("=")
    return (label, Path(directory)) if label else Path(directory)


def _print_evaluation(evaluation: ksurf.Evaluation, output_directory: Path, elapsed_seconds: float) -> None:
    from ksurf.reporting.tables import format_markdown

    for line in format_markdown(evaluation.summary).splitlines():
        terminal.print_line(line)
    subject_count = len({row["subject"] for row in evaluation.subjects})
    if subject_count > 1:
        duration = terminal.format_duration(elapsed_seconds)
        terminal.print_status(f"{subject_count} subjects in {duration}. Scores: {output_directory}")
