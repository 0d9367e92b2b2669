"""The `plan` workflow: from a pilot's file, or a scanner profile, to the files of a sampling plan."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ksurf.core.errors import KsurfError, prefix_errors
from ksurf.enhancement.inputs import load_scan
from ksurf.outputs.identity import identify_scan
from ksurf.planning.plans import CURVE_ROLES, PLAN_ROLES, Plan, check_mask_path, create_plan_output_set
from ksurf.scans.scan import Scan


def plan_sampling(
    output: str | Path,
    rate: float,
    pilot: Scan | str | Path | None = None,
    *,
    scanner: str | Path | None = None,
    highfield: str | Path | None = None,
    matrix: Sequence[int] | None = None,
    phase_axis: str | None = None,
    line_seconds: float | None = None,
    model: str | Path | None = None,
    force: bool = False,
    device: str = "auto",
    quiet: bool = False,
    **read_options: Any,
) -> tuple[Plan, list[Path]]:
    """Plan the lines to acquire and write the plan's files, as the command ``ksurf plan`` does.

    With `pilot` it calls `Planner.plan`, and with `scanner` and `highfield` it calls `design`. The output paths are
    checked before the planning starts.

    Parameters
    ----------
    output
        The mask's path, NAME.npy. See `Plan.save` for the other files.
    rate
        The final fraction of the lines, in (0, 1].
    pilot
        Cartesian k-space with its central lines, or its path.
    scanner, highfield, matrix, line_seconds
        The parameters of `design`, which exclude `pilot`.
    phase_axis
        "x", "y" or "z"; by default the axis along which the pilot lacks lines, or "x" without a pilot.
    model
        A model's directory; by default the shipped cascade.
    force
        Also replace a plan for another pilot or scanner.
    device
        "auto", "cpu", "cuda", "cuda:N" or "mps".
    quiet
        Hide the progress bar.
    **read_options
        The options of `read`, for the pilot's path. `contrast` also applies to a `Scan`.

    Returns
    -------
    plan : Plan
        The plan.
    paths : list of Path
        The files written.

    Raises
    ------
    KsurfError
        If the parameters of the two modes are mixed, an input is invalid, or an output may not be replaced.
    """
    mask_path = Path(output)
    check_mask_path(mask_path)
    if pilot is not None and not (scanner or highfield or matrix or line_seconds):
        is_read = isinstance(pilot, Scan)
        scan = load_scan(pilot, contrast=read_options.get("contrast")) if is_read else load_scan(pilot, **read_options)
        output_set = create_plan_output_set(mask_path, identify_scan(scan), scan.source.paths, force=force)
        output_set.check_writable(PLAN_ROLES)
        # Imported after the checks, so that invalid input is rejected before PyTorch loads.
        from ksurf.methods.model_io import load_model
        from ksurf.planning.planner import Planner

        loaded_model = load_model(model)
        with prefix_errors("the pilot" if isinstance(pilot, Scan) else pilot):
            plan = Planner(scan, model=loaded_model, phase_axis=phase_axis, device=device).plan(rate)
    elif pilot is None and scanner and highfield:
        from ksurf.planning.mask_design import design, identify_scanner

        output_set = create_plan_output_set(mask_path, *identify_scanner(scanner), force=force)
        output_set.check_writable((*PLAN_ROLES, *CURVE_ROLES))
        plan = design(
            scanner,
            highfield,
            rate,
            matrix=matrix,
            phase_axis=phase_axis,
            line_seconds=line_seconds,
            model=model,
            device=device,
            quiet=quiet,
        )
    else:
        raise KsurfError("give either a pilot scan, or `scanner` and `highfield` to design a fixed mask.")
    return plan, plan.save(mask_path, force=force)
