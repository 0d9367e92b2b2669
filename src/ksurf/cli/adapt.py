"""The command `ksurf adapt`."""

from pathlib import Path
from typing import Annotated, Any

import ksurf
from ksurf.cli import options, terminal
from ksurf.cli.compute import configure_compute
from ksurf.cli.options import create_argument, create_flag, create_option

EXAMPLES = ("ksurf adapt scan1.nii.gz scan2.nii.gz --highfield data -o model",)


def run_adapt(
    *,
    scan_paths: Annotated[
        list[Path] | None,
        create_argument("[SCANS...]", "A few scans from the scanner. Without any, MODEL/scanner.toml is used."),
    ] = None,
    highfield: Annotated[Path, options.HIGHFIELD_OPTION],
    output_directory: Annotated[Path, create_option("MODEL", "The new model's directory.", "--output", "-o")],
    contrast: Annotated[
        options.ContrastName | None, create_option("NAME", "The scans' contrast, if it is not detected.")
    ] = None,
    profile_only: Annotated[bool, create_flag("Write the scanner profile without training.", "--profile-only")] = False,
    minutes: Annotated[float | None, create_option("MINUTES", "The time budget of fine-tuning; by default 8.")] = None,
    start: Annotated[str, create_option("MODEL", "The initial model.")] = "shipped",
    recipe: Annotated[str, create_option("RECIPE", "A TOML file, or a bundled recipe.")] = "adapt",
    device: options.Device = "auto",
    thread_count: options.ThreadCount = None,
    **read_options: Any,
) -> None:
    """Estimate a scanner's profile from its scans, and fine-tune the model for it."""
    scans = []
    for path in scan_paths or ():
        scans.append(ksurf.read(path, **read_options))
        terminal.print_info(f"{path}: read {scans[-1]!r}")
    configure_compute(device, thread_count)
    terminal.print_info(f"data {highfield}, recipe {recipe}, initial model {start}")
    output_path = ksurf.adapt(
        scans,
        highfield,
        output_directory,
        contrast=contrast,
        profile_only=profile_only,
        start=start,
        recipe=recipe,
        minutes=minutes,
        device=device,
        quiet=terminal.is_quiet(),
    )
    terminal.print_line(output_path)
