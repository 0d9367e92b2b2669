"""The command `ksurf inspect`."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

import ksurf
from ksurf.cli import options, terminal
from ksurf.cli.options import create_argument, create_flag, create_option
from ksurf.core.parameters import format_for_cli

EXAMPLES = ("ksurf inspect raw.h5", "ksurf inspect k.npy --axes x,y,z --fourier xy --voxel-size 2,2,5 -o k.png")
LABEL_WIDTH = 16


def run_inspect(
    *,
    path: Annotated[Path, create_argument("INPUT", "A scan: an image, k-space or a DICOM directory.")],
    image_path: Annotated[
        Path | None, create_option("FILE.png", "Draw the image, its k-space and the sampling mask.", "--picture", "-o")
    ] = None,
    as_json: Annotated[bool, create_flag("Print JSON instead of text.", "--json")] = False,
    resolution: options.Resolution = None,
    no_repair: options.NoRepair = False,
    force: options.ForceReplace = False,
    **read_options: Any,
) -> None:
    """Show a scan's metadata, the reader's assumptions and any missing options."""
    from ksurf.enhancement.naming import check_png_path

    if image_path is not None:
        check_png_path(image_path)
    inspection = ksurf.inspect(path, resolution=resolution, repair=not no_repair, **read_options)
    if as_json:
        typer.echo(json.dumps(inspection.record, indent=2))
    else:
        for label, text in inspection.format_lines():
            terminal.print_line(f"{label:{LABEL_WIDTH}} {format_for_cli(text)}")
    if image_path is not None:
        inspection.draw(image_path, force=force)
