"""The command `ksurf train`."""

from pathlib import Path
from typing import Annotated

import ksurf
from ksurf.cli import options, terminal
from ksurf.cli.compute import configure_compute
from ksurf.cli.options import create_option

EXAMPLES = ("ksurf train data -o run --recipe laptop", "ksurf train data -o run --method siqt --recipe smoke")


def run_train(
    *,
    data_directory: options.HighfieldDirectory,
    run_directory: Annotated[Path, create_option("RUN", "The run directory.", "--output", "-o")],
    method: Annotated[
        options.MethodName | None, create_option("NAME", "The method; by default the recipe's, or else cascade.")
    ] = None,
    recipe: Annotated[
        str | None,
        create_option("RECIPE", "A TOML file, or a bundled recipe: cascade, refine, gpu, paper, laptop or smoke."),
    ] = None,
    scanner: Annotated[str | None, create_option("PROFILE", "Train for this one preset or scanner profile.")] = None,
    start: Annotated[str | None, create_option("MODEL", "The initial model: a directory, or shipped.")] = None,
    minutes: Annotated[float | None, create_option("MINUTES", "The time budget of the whole run.")] = None,
    steps: Annotated[int | None, create_option("N", "The maximum number of optimizer steps.")] = None,
    device: options.Device = "auto",
    thread_count: options.ThreadCount = None,
) -> None:
    """Train and calibrate a model on scans simulated from high-field images.

    A rerun resumes from the last checkpoint.
    """
    configure_compute(device, thread_count)
    terminal.print_info(f"data {data_directory}, recipe {recipe or 'default'}, initial model {start or 'default'}")
    model_directory = ksurf.train(
        data_directory,
        run_directory,
        recipe,
        method=method,
        scanner=scanner,
        start=start,
        minutes=minutes,
        steps=steps,
        device=device,
        quiet=terminal.is_quiet(),
    )
    terminal.print_line(model_directory)
