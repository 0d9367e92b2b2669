"""The zero-filled images of a scan, in the form that the detectors share."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ksurf.core.geometry import Volume
from ksurf.methods.normalization import AcquisitionGeometry
from ksurf.operators.coils import root_sum_of_squares
from ksurf.scans.scan import Scan

# A fully sampled line of a mask changes its value at most twice, at the limits of partial Fourier or zero padding.
MAX_MASK_TRANSITION_COUNT = 2.5
MIN_SAMPLING_FRACTION = 0.62  # a contiguous mask below it causes ringing that resembles ghosts


@dataclass(frozen=True, eq=False)
class ScanImages:
    """Images (x, y, slice) without oversampling, in units of the intensity scale."""

    magnitude: Volume
    coil_images: Tensor | None  # (coil, x, y, slice); None for a scan without phase
    is_slice_acquired: np.ndarray
    is_undersampled: bool  # if so, the zero-filled images have aliasing or strong ringing

    @property
    def pixel_mm(self) -> np.ndarray:
        return self.magnitude.grid.voxel_mm[:2]


def compute_scan_images(scan: Scan, intensity_scale: float) -> ScanImages:
    geometry = AcquisitionGeometry.from_scan(scan)
    transform, grid, fov_slices = geometry.axis_transform, geometry.grid, geometry.fov_slices
    data = torch.as_tensor(scan.data / intensity_scale)
    coil_images = None
    if scan.is_complex:
        coil_images = scan.create_encoding(transform).adjoint(data)[(slice(None), *fov_slices)]
        magnitude = root_sum_of_squares(coil_images)
    else:
        magnitude = transform(data[0])[fov_slices]
    is_slice_acquired = np.ones(grid.shape[2], bool)
    if scan.mask is not None and set(scan.fourier) == set(transform.order[:2]):
        is_slice_acquired = transform(torch.as_tensor(scan.mask)).numpy().any((0, 1))[fov_slices[2]]
    return ScanImages(Volume(magnitude.numpy(), grid.affine), coil_images, is_slice_acquired, _is_undersampled(scan))


def _is_undersampled(scan: Scan) -> bool:
    mask = scan.mask
    if mask is None:
        return scan.trajectory is not None
    return mask.mean() < MIN_SAMPLING_FRACTION or any(
        np.count_nonzero(np.diff(mask, axis=axis)) > MAX_MASK_TRANSITION_COUNT * np.count_nonzero(mask.any(axis))
        for axis in scan.fourier
    )
