"""The comparison of an enhanced image with its scan, through the scan's slice profile and an intensity curve."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ksurf.core.geometry import Volume
from ksurf.operators.resampling import apply_matrix, compute_centered_positions, resize_axis
from ksurf.operators.slice_profile import DEFAULT_THICKNESS_FRACTION, create_slice_matrix

# The curve is piecewise linear, and the identity outside these knots, which are in normalized intensity.
KNOT_SPACING = 0.25
KNOT_COUNT = 6  # at 1 to 6 times the spacing
MAX_RESIDUAL = 0.5  # a larger one is the error of the slice profile at a bright scalp
CURVE_RIDGE = 1e-3  # relative to the mean diagonal; it keeps a knot with few voxels near the identity


@dataclass(frozen=True, eq=False)
class Rescan:
    """The curve from the enhanced to the scanned intensities, and what the scan has beyond it, on the scan's grid."""

    knot_offsets: Tensor
    residual: Tensor

    def apply_curve(self, image: Tensor) -> Tensor:
        return image + sum(offset * _compute_hat(image, index) for index, offset in enumerate(self.knot_offsets, 1))


def rescan_image(image: Volume, scanned: Volume, thickness_mm: float | None, mask: Tensor | None = None) -> Rescan:
    """Fit the curve to the voxels of `scanned` in `mask`. Both volumes are normalized, with equal axes and centers."""
    steps = (scanned.grid.voxel_mm / image.grid.voxel_mm).tolist()
    planes = torch.as_tensor(image.data)
    for axis in (0, 1):
        planes = resize_axis(planes, scanned.shape[axis], steps[axis], axis)
    thickness = thickness_mm / image.grid.voxel_mm[2] if thickness_mm else DEFAULT_THICKNESS_FRACTION * steps[2]
    centers = compute_centered_positions(image.shape[2], scanned.shape[2], steps[2])
    slice_matrix = create_slice_matrix(image.shape[2], centers, float(thickness), "gaussian")
    residual = torch.as_tensor(scanned.data) - apply_matrix(planes, slice_matrix, 2)
    responses = torch.stack(
        [apply_matrix(_compute_hat(planes, index), slice_matrix, 2) for index in range(1, KNOT_COUNT + 1)]
    )
    design = (responses if mask is None else responses * mask).flatten(1)
    gram = design @ design.T
    gram.diagonal().add_(CURVE_RIDGE * gram.diagonal().mean() + 1)
    # Offsets of at most half the spacing keep the curve monotonic.
    offsets = torch.linalg.solve(gram, design @ residual.flatten()).clamp(-KNOT_SPACING / 2, KNOT_SPACING / 2)
    return Rescan(offsets, residual - torch.tensordot(offsets, responses, 1))


def _compute_hat(image: Tensor, knot_index: int) -> Tensor:
    return (image / KNOT_SPACING).sub_(knot_index).abs_().neg_().add_(1).clamp_(min=0)
