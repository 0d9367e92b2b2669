"""Enhancement of one scan by any method: reconstruction, then resampling to the output grid."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ksurf.core.devices import choose_device
from ksurf.core.enhance_options import EnhanceOptions
from ksurf.enhancement.inputs import (
    GridLike,
    ScanLike,
    get_target_grid_path,
    load_scan,
    load_target_grid,
    parse_enhance_options,
)
from ksurf.enhancement.result import Result
from ksurf.enhancement.result_builder import align_with_input, build_default_grid, build_result
from ksurf.enhancement.single_scan import prepare_scan, reconstruct_and_check
from ksurf.methods.model_io import Model, resolve_model
from ksurf.scans.scan import Scan


def enhance(
    scan: ScanLike,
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
    """Compute a high-field-like volume and its per-voxel uncertainty.

    Parameters
    ----------
    scan : Scan, path, nibabel image or Volume
        The low-field scan. For an input that needs read options, pass the result of `read` or `from_array`.
    method : str, optional
        The name of the method. Defaults to that of `model`, or else "cascade".
    model : Model or path, optional
        A loaded model, or a model directory. Defaults to the model that ships for `method`.
    like : Grid, Volume, path or nibabel image, optional
        The output grid, in the scan's world space; nothing is registered. By default the result covers the scan's
        field of view at the model's voxel size, in RAS order.
    contrast : str, optional
        The scan's contrast, as for `read`. Defaults to that of a `Scan`, or to the one detected from the file.
    keep_contrast : bool
        Denoise and sharpen, but leave the contrast between tissues as it was scanned.
    resolution : str or sequence of float, optional
        The true resolution in mm along x, y and z of a resampled or zero-filled image. By default, estimated.
    repair : bool
        Repair defects such as spikes and misaligned repeats, and reject data that contradict `fourier`.
    device : str
        "auto", "cpu", "cuda", "cuda:N" or "mps". "auto" selects a CUDA GPU if there is one.

    Returns
    -------
    Result
        The volumes, in the intensity units of `scan`, and their provenance.

    Raises
    ------
    KsurfError
        If the scan, the model or the grid is invalid, the grid does not overlap the scan, or the model does not
        support `keep_contrast`.
    TypeError
        If `scan` or `like` has none of the listed types.

    Examples
    --------
    >>> result = ksurf.enhance("scan.nii.gz")
    >>> result.save("out")
    """
    options = parse_enhance_options(keep_contrast=keep_contrast, resolution=resolution, repair=repair)
    return enhance_scan(
        load_scan(scan, contrast=contrast), options, method=method, model=model, like=like, device=device
    )


def enhance_scan(
    scan: Scan,
    options: EnhanceOptions,
    *,
    method: str | None = None,
    model: Model | str | Path | None = None,
    like: GridLike | None = None,
    device: str = "auto",
) -> Result:
    """Run `enhance` on a scan that has been read, with its options as one value."""
    target_grid = load_target_grid(like)
    prepared = prepare_scan(scan, options)
    torch_device = choose_device(device)
    model = resolve_model(model, method)
    item = reconstruct_and_check(prepared, model, torch_device, options)
    grid = target_grid or build_default_grid(scan.fov_grid, model.manifest.network.voxel_mm)
    result = build_result(item if target_grid else align_with_input(item, grid), grid, model, torch_device, options)
    return replace(result, target_grid=target_grid, target_grid_path=get_target_grid_path(like))
