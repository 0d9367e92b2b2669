"""Inversion of an `IntensityCorrection` on a reconstruction."""

from dataclasses import replace

import numpy as np

from ksurf.core.geometry import Volume
from ksurf.methods.reconstruction import Reconstruction
from ksurf.operators.resampling import resample_volume
from ksurf.repair.intensity import IntensityCorrection
from ksurf.scans.scan import Scan

NEGATIVE_RELATIVE_STD = 0.1  # allows for the interpolation error of the negative part; not calibrated


def restore_intensities(
    reconstruction: Reconstruction, correction: IntensityCorrection | None, scan: Scan
) -> Reconstruction:
    """Add the offset and the negative part, which lies on the grid of `scan`, to the reconstructed images."""
    if correction is None:
        return reconstruction
    image, std, measured = reconstruction.image, reconstruction.std, reconstruction.data_consistent_image
    if correction.negative_part is not None:
        negative_part = Volume(correction.negative_part, scan.grid.affine)
        is_positive = Volume((correction.negative_part == 0).astype(np.float32), scan.grid.affine)
        depth = -resample_volume(negative_part, image.grid, linear=True).data
        # The network maps the zeros that replaced the negative part to the intensity of CSF.
        weights = resample_volume(is_positive, image.grid, linear=True, fill_value=1.0).data
        image = replace(image, data=weights * image.data - depth)
        negative_std = np.minimum(depth, reconstruction.noise_std) + NEGATIVE_RELATIVE_STD * depth
        std = replace(std, data=np.hypot(std.data, negative_std))
        measured = replace(
            measured, data=measured.data + resample_volume(negative_part, measured.grid, linear=True).data
        )
    return replace(
        reconstruction,
        image=replace(image, data=image.data + correction.offset),
        std=std,
        data_consistent_image=replace(measured, data=measured.data + correction.offset),
    )
