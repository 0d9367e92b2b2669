"""Slice profiles: the through-plane point spread function of a thick slice."""

from typing import Literal

import torch
from torch import Tensor

from ksurf.operators.resampling import apply_matrix, compute_lanczos_kernel, compute_offsets, normalize_rows

SliceProfile = Literal["gaussian", "box", "sinc"]
DEFAULT_THICKNESS_FRACTION = 0.85  # of the slice spacing, for a scan that does not state its thickness
FWHM_PER_SIGMA = 2.3548
BOX_EDGE_STEEPNESS = 12  # of the sigmoid, per slice thickness


def apply_slice_profile(
    volume: Tensor, centers: Tensor, thickness: float, profile: SliceProfile = "gaussian"
) -> Tensor:
    """Return thick slices along the last axis of `volume`. `centers` and `thickness` are in its voxels.

    "gaussian" and the soft-edged "box" are 2D excitations, whose thickness is the full width at half maximum.
    "sinc" is the response of 3D phase encoding, whose thickness is the partition spacing.
    """
    return apply_matrix(volume, create_slice_matrix(volume.shape[-1], centers, thickness, profile), -1)


def create_slice_matrix(size: int, centers: Tensor, thickness: float, profile: SliceProfile) -> Tensor:
    """Return the weights (slice, `size`) of `apply_slice_profile`."""
    min_thickness = 1.0 if profile == "sinc" else 0.5
    distance = compute_offsets(size, centers) / max(thickness, min_thickness)
    if profile == "gaussian":
        weights = torch.exp(-0.5 * (distance * FWHM_PER_SIGMA) ** 2)
    elif profile == "box":
        weights = torch.sigmoid((0.5 - distance.abs()) * BOX_EDGE_STEEPNESS)
    else:
        weights = compute_lanczos_kernel(distance)
    return normalize_rows(weights)
