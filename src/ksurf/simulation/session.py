"""The geometry of a simulated session: scans of one head in several planes, between which the head moves."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from nibabel.affines import apply_affine, from_matvec
from scipy.spatial.transform import Rotation
from torch import Tensor

from ksurf.core.errors import KsurfError
from ksurf.core.geometry import AxisTransform, Grid, round_voxel_count
from ksurf.core.sessions import MAX_FUSED_SCAN_COUNT
from ksurf.operators.warping import compensate_linear_blur, warp_volumes
from ksurf.simulation.acquisition import create_bias_field

# From RAS to the order with the slice axis last.
PLANE_AXES = {"axial": (0, 1, 2), "coronal": (0, 2, 1), "sagittal": (1, 2, 0)}
MAX_MOTION = 30.0
MIN_MOTION_FRACTION = 0.3
MAX_LOG_GAIN = 0.7
SHADING_STD = 0.05


@dataclass(frozen=True, eq=False)
class PlaneObject:
    """The head as one scan sees it, with the slice axis last. `motion` maps the reference's world space to its own."""

    image: Tensor
    grid: Grid
    motion: np.ndarray
    gain: float = 1.0  # of the receiver, so it applies to the noise too


def parse_planes(planes: str | Sequence[str] | None) -> tuple[str, ...]:
    """Return the keys of `PLANE_AXES` that `planes` names, in any letter case; by default one axial scan."""
    names = re.findall(r"[^\s,;]+", planes if isinstance(planes, str) else " ".join(planes or ()))
    for name in names:
        if name.lower() not in PLANE_AXES:
            raise KsurfError(f"each of `planes` must be one of {', '.join(PLANE_AXES)}, got {name!r}.")
    if len(names) > MAX_FUSED_SCAN_COUNT:
        raise KsurfError(f"`planes` must name at most {MAX_FUSED_SCAN_COUNT} scans, got {len(names)}.")
    return tuple(map(str.lower, names)) or ("axial",)


def orient_head(image: Tensor, grid: Grid, plane: str) -> PlaneObject:
    """Return the RAS `image` as the first scan sees it, with no motion."""
    transform = AxisTransform(PLANE_AXES[plane])
    return PlaneObject(transform(image), transform.transform_grid(grid), np.eye(4))


def move_head(image: Tensor, grid: Grid, plane: str, max_motion: float, rng: np.random.Generator) -> PlaneObject:
    """Rotate `image` by up to `max_motion` degrees, shift it by up to as many mm, and change its shading and gain."""
    directions = rng.normal(size=(2, 3))
    sizes = max_motion * rng.uniform(MIN_MOTION_FRACTION, 1, (2, 1))
    rotation_degrees, shift_mm = sizes * directions / np.linalg.norm(directions, axis=1, keepdims=True)
    rotation = Rotation.from_rotvec(rotation_degrees, degrees=True).as_matrix()
    motion = from_matvec(rotation, grid.center - rotation @ grid.center + shift_mm)
    voxel_mm = float(grid.voxel_mm[0])
    margin = round_voxel_count(max_motion / voxel_mm)
    plane_grid = AxisTransform(PLANE_AXES[plane]).transform_grid(grid)
    plane_grid = plane_grid.crop_or_pad((-margin,) * 3, tuple(size + 2 * margin for size in plane_grid.shape))
    to_reference = partial(apply_affine, np.linalg.inv(motion))
    (moved,), is_inside = warp_volumes(compensate_linear_blur(image)[None], grid.affine, plane_grid, to_reference)
    moved = torch.where(is_inside, moved.clamp(min=0), 0) * create_bias_field(moved, voxel_mm, SHADING_STD, rng)
    return PlaneObject(moved, plane_grid, motion, float(np.exp(rng.uniform(-MAX_LOG_GAIN, MAX_LOG_GAIN))))
