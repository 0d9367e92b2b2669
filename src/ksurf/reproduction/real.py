"""Retrospective undersampling of real scans. They have no reference, so they are drawn but not scored."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ksurf.core.errors import KsurfError
from ksurf.core.geometry import AxisTransform, Grid
from ksurf.enhancement.enhance import enhance
from ksurf.io.reading import read
from ksurf.methods.model_io import Model
from ksurf.reporting.display import PLANES
from ksurf.reproduction.scoring import FIGURE_PATTERN, UNDERSAMPLING_METHODS, VENTRICLE_HEIGHT_FRACTION, extract_planes
from ksurf.scans.operations import convert_to_slices, extract_middle_slab, get_slice_axis, undersample_scan
from ksurf.scans.scan import Scan
from ksurf.simulation.paper import SAMPLING_FRACTIONS

SLAB_MM = 30
DISPLAY_PIXEL_MM = 1.0
DISPLAY_MAXIMUM = 2.0  # in units of the intensity scale


def read_real_scan(source: Scan | str | Path, fallback_options: Mapping[str, Any]) -> Scan:
    """Read `source`, with `fallback_options` only if it cannot be read without read options."""
    if isinstance(source, Scan):
        return source
    try:
        return read(source)
    except KsurfError:
        return read(source, **fallback_options)


def reconstruct_real_planes(scan: Scan, models: Mapping[str, Model], device: str) -> dict[str, np.ndarray]:
    """Return the plane through the center of one acquired slice, for each method and sampling fraction."""
    scan = extract_middle_slab(convert_to_slices(scan), SLAB_MM, VENTRICLE_HEIGHT_FRACTION)
    grid = _create_plane_grid(scan.fov_grid)
    planes: dict[str, np.ndarray] = {}
    for fraction in SAMPLING_FRACTIONS[FIGURE_PATTERN]:
        undersampled_scan = undersample_scan(scan, FIGURE_PATTERN, fraction)
        for method in UNDERSAMPLING_METHODS:
            result = enhance(undersampled_scan, model=models[method], like=grid, repair=False, device=device)
            gain = 1 / (DISPLAY_MAXIMUM * result.provenance["output"]["brain_level"])
            planes |= extract_planes(result, method, fraction, 0, gain)
    return planes


def describe_orientation(scan: Scan) -> str:
    """Return the part of a caption that says which side of the patient is on the left of the panels."""
    if not scan.oriented:
        return "ORIENTATION UNKNOWN"
    slice_axis = AxisTransform.to_ras(scan.fov_grid).order.index(get_slice_axis(scan))
    plane = next(plane for plane in PLANES if plane.axis == slice_axis)
    description = f"{plane.orientation_labels[0]} on the left"
    if scan.source.orientation_source == "axes":
        return f"{description} by the given axes"
    return description


def _create_plane_grid(slab_grid: Grid) -> Grid:
    slab_grid = AxisTransform.slices_last(slab_grid).transform_grid(slab_grid)
    slice_grid = slab_grid.crop_or_pad((0, 0, slab_grid.shape[2] // 2), (*slab_grid.shape[:2], 1))
    in_plane_shape = slice_grid.with_voxel_size(DISPLAY_PIXEL_MM).shape[:2]
    return slice_grid.with_voxel_size(DISPLAY_PIXEL_MM, (*in_plane_shape, 1))
