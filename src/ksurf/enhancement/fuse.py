"""The entry point of fusion: one result from several scans of one head and one contrast."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path

from ksurf.core.devices import choose_device
from ksurf.core.enhance_options import EnhanceOptions
from ksurf.core.errors import prefix_errors
from ksurf.core.sessions import check_fused_scan_count
from ksurf.enhancement.fusion_record import record_fusion
from ksurf.enhancement.inputs import (
    GridLike,
    ScanLike,
    get_target_grid_path,
    load_scan,
    load_target_grid,
    parse_enhance_options,
)
from ksurf.enhancement.patients import check_same_patient
from ksurf.enhancement.result import Result
from ksurf.enhancement.result_builder import align_with_input, build_default_grid, build_result
from ksurf.enhancement.session import extend_grid, fuse_reconstructions, select_scans
from ksurf.enhancement.single_scan import prepare_scan, reconstruct_and_check
from ksurf.methods.model_io import Model, resolve_model
from ksurf.scans.scan import Scan


def fuse(
    scans: Iterable[ScanLike],
    *,
    method: str | None = None,
    model: Model | str | Path | None = None,
    like: GridLike | None = None,
    contrast: str | None = None,
    keep_contrast: bool = False,
    resolution: str | Sequence[float] | None = None,
    repair: bool = True,
    device: str = "auto",
) -> Result:
    """Register scans of one head and one contrast, and compute one volume and its uncertainty from them.

    A scan that does not match the first one, or is corrupted by motion, is left out with a warning.

    Parameters
    ----------
    scans : iterable of Scan, path, nibabel image or Volume
        Two to six scans, in any planes. The result has the world space, the units and the name of the first.
    method : str, optional
        As for `enhance`. The fused uncertainty is calibrated only for the cascade.
    model : Model or path, optional
        As for `enhance`.
    like : Grid, Volume, path or nibabel image, optional
        The output grid. By default that of the first scan's result, extended to any brain that the others add.
    contrast : str, optional
        The contrast of all scans. By default, each has its own.
    keep_contrast : bool
        As for `enhance`.
    resolution : str or sequence of float, optional
        As for `enhance`. It applies to every scan, so give it only for repeats of one plane.
    repair : bool
        As for `enhance`.
    device : str
        Where the networks run, as for `enhance`. Registration runs on the CPU.

    Returns
    -------
    Result
        ``provenance["fusion"]`` gives each scan's transform and weight. `plain` and `measured` are the first scan's.

    Raises
    ------
    KsurfError
        As for `enhance`, or if the number of scans is out of range, or DICOM headers name different patients.
    TypeError
        If `scans` is one path, or holds none of the listed types.

    Examples
    --------
    >>> result = ksurf.fuse(["axial.nii.gz", "coronal.nii.gz", "sagittal.nii.gz"])
    >>> result.save("out")
    """
    if isinstance(scans, str | PathLike):
        raise TypeError("scans must be a list of scans, got one path. Enhance one scan with ksurf.enhance.")
    sources = list(scans)
    check_fused_scan_count(len(sources))
    options = parse_enhance_options(keep_contrast=keep_contrast, resolution=resolution, repair=repair)
    loaded = [load_scan(source, contrast=contrast) for source in sources]
    check_same_patient(loaded)
    return fuse_scans(loaded, options, method=method, model=model, like=like, device=device)


def fuse_scans(
    scans: Sequence[Scan],
    options: EnhanceOptions,
    *,
    method: str | None = None,
    model: Model | str | Path | None = None,
    like: GridLike | None = None,
    device: str = "auto",
) -> Result:
    """Run `fuse` on scans that have been read and are of one patient, with its options as one value."""
    target_grid = load_target_grid(like)
    torch_device = choose_device(device)
    model = resolve_model(model, method)
    items = []
    for number, scan in enumerate(scans, 1):
        with prefix_errors(f"scan {number}"):
            items.append(reconstruct_and_check(prepare_scan(scan, options), model, torch_device, options))
    grid = build_default_grid(scans[0].fov_grid, model.manifest.network.voxel_mm)
    candidates = select_scans(items)
    if any(candidate.is_included for candidate in candidates[1:]):
        grid = extend_grid(grid, candidates)
        fused, weights = fuse_reconstructions(candidates, grid)
    else:
        fused, weights = align_with_input(items[0], grid), [1.0]
    result = build_result(fused, target_grid or grid, model, torch_device, options)
    return replace(
        result,
        variance=None,
        other_scans=tuple(scans[1:]),
        metadata=record_fusion(result.metadata, candidates, weights, model),
        target_grid=target_grid,
        target_grid_path=get_target_grid_path(like),
    )
