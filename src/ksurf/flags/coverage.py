"""Detection of a brain that extends beyond the scan, from the predicted tissue fractions."""

import numpy as np

from ksurf.core.diagnostics import Diagnostic
from ksurf.core.geometry import Volume
from ksurf.flags.finding import Finding
from ksurf.methods.tissue_map import MASK_THRESHOLD, TissueMap

# A stack of at most this thickness is a deliberate slab. So is a thicker one that is centered on the brain.
MAX_SLAB_THICKNESS_MM = 75.0
MAX_CENTERED_SLAB_THICKNESS_MM = 110.0
MAX_BOUNDARY_AREA_RATIO = 0.25
# The network sees padding beyond a boundary, and may take the last voxels for background. A cut is at least this deep.
BOUNDARY_DEPTH_MM = 2.0
SAMPLE_STRIDE = 3
BRAIN_CUT_OFF_CODE = "brain_cut_off"
CUT_MEASURE = "cut_area_ratio"  # like `boundary_area_ratio`, but also at the ends of a slab
PARENCHYMA_NAMES = ("grey_matter", "white_matter", "lateral_ventricles")
SIDE_NAMES = (("left", "right"), ("posterior", "anterior"), ("inferior", "superior"))


def detect_cut_off_brain(tissues: TissueMap, image: Volume, *, oriented: bool) -> Finding:
    """Compare the brain's cross-section at each boundary of `image` (x, y, slice) with its largest one.

    Constant planes at the ends of `image` are padding, so the boundary lies before them.
    """
    brain = tissues.get_fraction(*PARENCHYMA_NAMES)
    mask = brain.data > MASK_THRESHOLD
    ratios = {}
    cut_ratio = 0.0
    for axis in range(3):
        other_axes = tuple(other for other in range(3) if other != axis)
        areas = np.count_nonzero(mask, axis=other_axes)
        samples = np.moveaxis(image.data, axis, 0)[:, ::SAMPLE_STRIDE]
        data_indices = np.flatnonzero((samples != samples[:, :1, :1]).any((1, 2)))
        if not data_indices.size or not areas.any():
            continue
        limits = _find_boundary_indices(image, brain, axis, data_indices[[0, -1]])
        end_ratios = areas[limits] / areas.max()
        cut_ratio = max(cut_ratio, float(end_ratios.max()))
        if axis == 2 and _is_slab(image.grid.fov_mm[2], end_ratios):
            continue
        for sign, ratio in zip((-1, 1), end_ratios, strict=True):
            ratios[_name_side(sign * image.grid.directions[:, axis])] = float(ratio)
    measures = {"boundary_area_ratio": max(ratios.values(), default=0.0), CUT_MEASURE: cut_ratio}
    sides = [side for side, ratio in ratios.items() if ratio > MAX_BOUNDARY_AREA_RATIO]
    if not sides:
        return Finding(measures)
    return Finding(measures, _create_warning(f" ({', '.join(sides)})" if oriented else ""))


def detect_uncovered_brain(tissues: TissueMap, is_covered: np.ndarray) -> Finding:
    """Compare the brain's area at the boundary of `is_covered`, which may have any shape, with its cross-section."""
    mask = tissues.get_fraction(*PARENCHYMA_NAMES).data > MASK_THRESHOLD
    ratio = 0.0
    for axis, voxel_mm in enumerate(tissues.grid.voxel_mm):
        depth = 1 + int(BOUNDARY_DEPTH_MM / voxel_mm)
        brain = np.moveaxis(mask, axis, 0)
        is_outside = np.pad(~np.moveaxis(is_covered, axis, 0), [(depth, depth), (0, 0), (0, 0)], constant_values=True)
        max_area = max(1, np.count_nonzero(brain, axis=(1, 2)).max())
        for shifted in (is_outside[: -2 * depth], is_outside[2 * depth :]):
            ratio = max(ratio, np.count_nonzero((brain & shifted).any(0)) / max_area)
    return Finding({CUT_MEASURE: float(ratio)}, _create_warning("") if ratio > MAX_BOUNDARY_AREA_RATIO else None)


def _create_warning(location: str) -> Diagnostic:
    return Diagnostic(
        BRAIN_CUT_OFF_CODE,
        f"The brain is cut off at the boundary of the scan{location}, so the result covers only a part of it. "
        "Check the position of the field of view, and that the export is complete.",
    )


def _find_boundary_indices(image: Volume, brain: Volume, axis: int, limits: np.ndarray) -> np.ndarray:
    """Return the indices in `brain` that lie `BOUNDARY_DEPTH_MM` inside the indices `limits` of `image`."""
    depth = BOUNDARY_DEPTH_MM / image.grid.voxel_mm[axis]
    mapping = np.linalg.solve(brain.affine, image.affine)[axis]
    indices = mapping[axis] * (limits + (depth - 0.5) * np.array([1, -1])) + mapping[3]
    return np.rint(indices).astype(int).clip(0, brain.shape[axis] - 1)


def _is_slab(thickness_mm: float, end_ratios: np.ndarray) -> bool:
    is_centered = (end_ratios > MAX_BOUNDARY_AREA_RATIO).all()
    return bool(thickness_mm <= (MAX_CENTERED_SLAB_THICKNESS_MM if is_centered else MAX_SLAB_THICKNESS_MM))


def _name_side(direction: np.ndarray) -> str:
    world_axis = int(np.abs(direction).argmax())
    return SIDE_NAMES[world_axis][int(direction[world_axis] > 0)]
