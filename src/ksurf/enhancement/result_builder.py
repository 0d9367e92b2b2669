"""Assembly of a `Result`: a reconstruction on the output grid, in the units of the input, with its provenance."""

from dataclasses import replace

import numpy as np
import torch

from ksurf.core.enhance_options import EnhanceOptions
from ksurf.core.errors import KsurfError
from ksurf.core.geometry import MAX_SHEAR_MM, AxisTransform, Grid, Volume
from ksurf.enhancement.intensity_restoration import restore_intensities
from ksurf.enhancement.metadata import build_provenance
from ksurf.enhancement.result import Result
from ksurf.enhancement.rotation import rotate_reconstruction
from ksurf.enhancement.single_scan import ReconstructedScan
from ksurf.io.writers.nifti import DESCRIPTIONS
from ksurf.methods.model_io import Model
from ksurf.methods.reconstruction import Reconstruction
from ksurf.operators.resampling import resample_volume
from ksurf.scans.scan import Scan


def build_result(
    item: ReconstructedScan, grid: Grid, model: Model, device: torch.device, options: EnhanceOptions
) -> Result:
    prepared, reconstruction = item.prepared, item.reconstruction
    scan = prepared.scan
    enhanced = _resample_image(reconstruction.image, grid)
    # Nothing is known outside the field of view, so there the uncertainty equals the brain's intensity.
    uncertainty = resample_volume(reconstruction.std, grid, linear=True, fill_value=reconstruction.intensity_scale)
    output = restore_intensities(
        replace(reconstruction, image=enhanced, std=uncertainty), prepared.intensity_correction, scan
    )
    variance = _compute_ensemble_variance(reconstruction, grid)
    return Result(
        enhanced=_label_volume(output.image, "enhanced", scan, grid.space),
        uncertainty=_label_volume(output.std, "uncertainty", scan, grid.space),
        plain=_label_volume(_remove_shear(prepared.repaired.compute_zero_filled()), "plain", scan),
        measured=_label_volume(output.data_consistent_image, "measured", scan),
        complete_kspace=reconstruction.complete_kspace,
        variance=None if variance is None else _label_volume(variance, "variance", scan, grid.space),
        tissues=reconstruction.tissues,
        volume_errors=model.manifest.calibration.get_volume_errors(scan.contrast),
        scan=scan,
        metadata=build_provenance(prepared.restored, reconstruction, grid, model, device, options, item.findings),
    )


def build_default_grid(fov_grid: Grid, voxel_mm: float) -> Grid:
    grid = fov_grid.with_voxel_size(voxel_mm)
    return AxisTransform.to_ras(grid).transform_grid(grid).orthogonalize()


def align_with_input(item: ReconstructedScan, default_grid: Grid) -> ReconstructedScan:
    """If the scan was restored to a rotated grid, resample its reconstruction to `default_grid`."""
    if np.allclose(item.prepared.restored.grid.directions, item.prepared.scan.grid.directions):
        return item
    return replace(item, reconstruction=rotate_reconstruction(item.reconstruction, default_grid))


def _resample_image(image: Volume, grid: Grid) -> Volume:
    resampled = resample_volume(image, grid)
    if not resampled.data.any() and image.data.any():
        raise KsurfError(
            "the grid of `like` lies outside the scan. Give one in the scan's world space; ksurf does not register."
        )
    np.maximum(resampled.data, min(0, image.data.min()), out=resampled.data)  # interpolation undershoots
    return resampled


def _compute_ensemble_variance(reconstruction: Reconstruction, grid: Grid) -> Volume | None:
    if reconstruction.ensemble_std is None:
        return None
    ensemble_std = resample_volume(reconstruction.ensemble_std, grid, linear=True)
    return Volume(np.square(ensemble_std.data, dtype=float), grid.affine)


def _label_volume(volume: Volume, role: str, scan: Scan, space: str | None = None) -> Volume:
    """Set what `Volume.save` writes to the header. The world space defaults to the scan's."""
    return replace(
        volume, space=space or scan.grid.space, oriented=scan.oriented, description=DESCRIPTIONS.get(role, "")
    )


def _remove_shear(volume: Volume) -> Volume:
    """Resample a tilted stack within its slice planes, because ITK cannot represent a sheared grid."""
    if volume.grid.shear_mm <= MAX_SHEAR_MM:
        return volume
    resampled = resample_volume(volume, volume.grid.remove_shear())
    return Volume(resampled.data.clip(min(0, volume.data.min())), resampled.affine)
