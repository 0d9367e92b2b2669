"""Recovery of an image at its true resolution: inversion of an interpolation, then removal of zero filling."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ksurf.core.geometry import Grid, Volume, get_other_axes
from ksurf.repair.resolution.cutoff import estimate_zero_fill_factor
from ksurf.repair.resolution.inversion import identify_kernel, recover_samples
from ksurf.repair.resolution.lattice import detect_lattice
from ksurf.repair.resolution.replication import detect_replication
from ksurf.repair.resolution.separable import apply_axis_matrices
from ksurf.repair.resolution.source_grid import build_source_grid
from ksurf.repair.resolution.texture import Texture, compute_foreground_threshold, extract_texture

STATED_TOLERANCE = 0.1  # relative; a detected spacing this near to the stated resolution confirms it
MIN_STATED_FACTOR = 1.02  # a stated resolution nearer to the voxel size leaves the axis unchanged
AIR_MARGIN_MM = 10.0  # kept around a masked head when zero padding is cropped
MIN_MASKED_HEAD_FRACTION = 0.8  # of the nonzero voxels; otherwise they include the air
MAX_CROPPED_FRACTION = 0.85  # of the voxel count; a crop that saves less is skipped
ZERO_FILLING = "zero filling"
NEAREST_NEIGHBOR = "nearest neighbor"
STATED = "stated"


@dataclass(frozen=True, eq=False)
class Recovery:
    """An image, and for each axis that was coarsened, the reason: a kernel's name, `ZERO_FILLING` or `STATED`.

    Each axis of `volume` is the source axis nearest to the same axis of the input.
    """

    volume: Volume
    causes: dict[int, str]


def recover_resolution(volume: Volume, stated_mm: Sequence[float] | None = None, *, estimate: bool = True) -> Recovery:
    """Return a real image on the grid of its true resolution, which `stated_mm` gives for each array axis if known."""
    recovery = Recovery(volume, {})
    texture = None
    if estimate:
        for axis in range(3):
            recovery = _remove_replication(recovery, axis, stated_mm)
        texture = extract_texture(recovery.volume.data, recovery.volume.grid.voxel_mm)
    if texture is not None and (inverted := _invert_interpolation(recovery, texture, stated_mm)) is not None:
        recovery = inverted
        is_complete = len(recovery.causes) == 3 or stated_mm is not None
        texture = None if is_complete else extract_texture(recovery.volume.data, recovery.volume.grid.voxel_mm)
    axes = [axis for axis in range(3) if axis not in recovery.causes]
    if stated_mm is not None:
        factors = np.divide(stated_mm, recovery.volume.grid.voxel_mm)
        return _downsample_axes(recovery, {axis: factors[axis] for axis in axes}, STATED)
    if texture is None:
        return recovery
    return _downsample_axes(recovery, {axis: estimate_zero_fill_factor(texture, axis) for axis in axes}, ZERO_FILLING)


def _is_consistent(spacing_mm: float, axis: int, stated_mm: Sequence[float] | None) -> bool:
    return stated_mm is None or abs(spacing_mm / stated_mm[axis] - 1) <= STATED_TOLERANCE


def _remove_replication(recovery: Recovery, axis: int, stated_mm: Sequence[float] | None) -> Recovery:
    volume = recovery.volume
    replication = detect_replication(volume.data, axis)
    if replication is None or not _is_consistent(replication.step * volume.grid.voxel_mm[axis], axis, stated_mm):
        return recovery
    to_image = np.eye(4)
    to_image[axis, [axis, 3]] = replication.step, replication.start
    volume = replace(volume, data=volume.data.take(replication.indices, axis), affine=volume.affine @ to_image)
    return Recovery(volume, recovery.causes | {axis: NEAREST_NEIGHBOR})


def _invert_interpolation(recovery: Recovery, texture: Texture, stated_mm: Sequence[float] | None) -> Recovery | None:
    lattice = {
        axis: lattice_axis
        for axis, lattice_axis in detect_lattice(texture).items()
        if _is_consistent(1 / float(np.linalg.norm(lattice_axis.frequency / texture.voxel_mm)), axis, stated_mm)
    }
    if not lattice:
        return None
    volume = recovery.volume
    image = volume.data
    source_grid = build_source_grid(lattice, texture, image.shape)
    nearest = _sample_nearest(image, source_grid)
    cropped_grid = _crop_zero_padding(
        nearest, source_grid, Grid(nearest.shape, volume.affine @ source_grid.affine).voxel_mm
    )
    kernel_name = identify_kernel(image, cropped_grid, lattice, texture.center)
    if kernel_name is None:
        return None
    samples = recover_samples(image, cropped_grid, lattice, kernel_name).clip(min(0, image.min()))
    samples *= nearest[source_grid.get_crop_slices(cropped_grid)] != 0
    volume = replace(volume, data=samples, affine=volume.affine @ cropped_grid.affine)
    return Recovery(volume, recovery.causes | dict.fromkeys(lattice, kernel_name))


def _sample_nearest(image: np.ndarray, source_grid: Grid) -> np.ndarray:
    """Return the voxel nearest to each node, or zero if the node's cell lies outside the image."""
    nodes = np.ix_(*(np.arange(size, dtype=np.float32) for size in source_grid.shape))
    indices = []
    is_inside = np.ones(source_grid.shape, bool)
    for row, size in zip(source_grid.affine[:3].astype(np.float32), image.shape, strict=True):
        positions = sum((step * axis_nodes for step, axis_nodes in zip(row[:3], nodes, strict=True) if step), row[3:])
        is_inside &= np.abs(positions - (size - 1) / 2) <= (size + np.abs(row[:3]).sum()) / 2
        indices.append(np.rint(positions).astype(np.intp).clip(0, size - 1))
    return image[tuple(indices)] * is_inside


def _crop_zero_padding(samples: np.ndarray, grid: Grid, voxel_mm: np.ndarray) -> Grid:
    """Crop the zeros that a rotation or a template's field of view adds, on which the network would spend its time."""
    is_nonzero = samples != 0
    is_head = np.abs(samples) > compute_foreground_threshold(samples)
    is_masked = is_head.sum() >= MIN_MASKED_HEAD_FRACTION * is_nonzero.sum()
    start, shape = [], []
    for axis, margin in enumerate(np.ceil(is_masked * AIR_MARGIN_MM / voxel_mm).astype(int)):
        neighbor_counts = np.convolve(is_head.any(get_other_axes(axis)), np.ones(2 * margin + 1))
        is_near_head = neighbor_counts[margin : margin + samples.shape[axis]] > 0
        kept = np.flatnonzero(is_nonzero.any(get_other_axes(axis)) | is_near_head).tolist()
        start.append(kept[0])
        shape.append(kept[-1] + 1 - kept[0])
    is_worthwhile = np.prod(shape) <= MAX_CROPPED_FRACTION * samples.size
    return grid.crop_or_pad(tuple(start), tuple(shape)) if is_worthwhile else grid


def _downsample_axes(recovery: Recovery, factors: dict[int, float], cause: str) -> Recovery:
    """Downsample each axis by its factor over the same field of view, by band-limited interpolation.

    After zero filling, the image is not low-pass filtered first: the little power above the cutoff comes from taking
    the magnitude, and is part of the acquired samples, such as the Rayleigh noise of air.
    """
    volume = recovery.volume
    matrices: list[np.ndarray | None] = [None] * 3
    to_image = np.eye(4)
    causes = dict(recovery.causes)
    for axis, factor in factors.items():
        size = volume.shape[axis]
        count = max(1, round(size / factor))
        if factor >= MIN_STATED_FACTOR and count < size:
            matrices[axis] = _build_cosine_interpolation(size, count, size if cause == ZERO_FILLING else count)
            to_image[axis, [axis, 3]] = size / count, (size / count - 1) / 2
            causes[axis] = cause
    if causes == recovery.causes:
        return recovery
    data = apply_axis_matrices(volume.data, matrices).clip(min(0, volume.data.min()))
    data *= _sample_nearest(volume.data, Grid(data.shape, to_image)) != 0
    return Recovery(replace(volume, data=data, affine=volume.affine @ to_image), causes)


def _build_cosine_interpolation(size: int, count: int, term_count: int) -> np.ndarray:
    """Return the matrix (count, size) that evaluates the first terms of a cosine series at `count` cell centers."""
    terms = np.arange(term_count)
    synthesis, analysis = (np.cos(np.pi * np.outer((np.arange(n) + 0.5) / n, terms)) for n in (count, size))
    return (synthesis * np.where(terms, 2, 1) / size) @ analysis.T
