"""Data consistency after super-resolution: what the scan has beyond the enhanced image is interpolated and added.

In both functions, `image` has isotropic voxels of `voxel_mm`, and `scanned` is on the acquisition grid.
"""

import numpy as np
import torch
from torch import Tensor

from ksurf.core.geometry import Volume
from ksurf.methods.preprocessing import PreprocessedScan
from ksurf.methods.rescanning import MAX_RESIDUAL, Rescan, rescan_image
from ksurf.operators.resampling import gaussian_filter

# In-plane smoothing keeps most of the scan's noise out of the result.
DETAIL_SIGMA_MM = 1.0
MATCHING_SIGMA_MM = 1.5
SHADING_SIGMA_MM = 12.0  # a smoother residual is due to shading, with which the intensity curve varies


def back_project_residual(
    image: Tensor, scanned: Tensor, brain_mask: np.ndarray, preprocessed: PreprocessedScan, voxel_mm: float
) -> Tensor:
    """Return the correction for structures that `image` has weakened or added. It leaves the tissues' contrast."""
    rescan = _rescan_image(image, scanned, preprocessed, voxel_mm, torch.as_tensor(brain_mask))
    residual = rescan.residual.clamp(-MAX_RESIDUAL, MAX_RESIDUAL).to(image.device)
    scan_voxel_mm = preprocessed.grid.voxel_mm
    detail = gaussian_filter(residual, [*(DETAIL_SIGMA_MM / scan_voxel_mm[:2]), 0])
    detail -= gaussian_filter(residual, (SHADING_SIGMA_MM / scan_voxel_mm).tolist())
    return preprocessed.upsample_image(detail, voxel_mm)


def match_scanned_contrast(image: Tensor, scanned: Tensor, preprocessed: PreprocessedScan, voxel_mm: float) -> Tensor:
    """Return `image` with the local mean intensities of `scanned`: `keep_contrast` for a model without that input."""
    rescan = _rescan_image(image, scanned, preprocessed, voxel_mm, None)
    sigmas = [*(MATCHING_SIGMA_MM / preprocessed.grid.voxel_mm[:2]), 0]
    residual = gaussian_filter(rescan.residual.to(image.device), sigmas)
    return rescan.apply_curve(image) + preprocessed.upsample_image(residual, voxel_mm)


def _rescan_image(
    image: Tensor, scanned: Tensor, preprocessed: PreprocessedScan, voxel_mm: float, mask: Tensor | None
) -> Rescan:
    grid = preprocessed.grid
    return rescan_image(
        Volume(image.cpu().numpy(), grid.with_voxel_size(voxel_mm, image.shape).affine),
        Volume(scanned.cpu().numpy(), grid.affine),
        preprocessed.network_input.thickness_mm,
        mask,
    )
