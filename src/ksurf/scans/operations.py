"""Operations on a `Scan`: conversion to 2D multi-slice k-space, slab extraction and retrospective undersampling."""

from dataclasses import replace

import numpy as np
import torch

from ksurf.core.geometry import AxisTransform
from ksurf.operators.fft import centered_fft
from ksurf.operators.masks import Pattern, create_sampling_mask
from ksurf.scans.scan import Scan

MIN_ACQUIRED_DENSITY = 0.5  # a k-space location with a lower sampling density counts as not acquired


def get_slice_axis(scan: Scan) -> int:
    return AxisTransform.slices_last(scan.fov_grid).order[2]


def compute_frequency_coverage(scan: Scan, phase_axis: int) -> float:
    """Return the fraction of the frequencies |k| along `phase_axis` that the Cartesian `scan` has acquired."""
    line_density = np.moveaxis(np.asarray(scan.mask), phase_axis, 0).mean((1, 2))
    distances = np.abs(np.arange(len(line_density)) - len(line_density) // 2)
    # By Hermitian symmetry, a line also covers its conjugate.
    return float(np.bincount(distances, line_density / line_density.max()).clip(max=1).mean())


def convert_to_slices(scan: Scan) -> Scan:
    """Convert a scan to a stack of slices, each in Cartesian k-space, without slice oversampling."""
    slice_axis = get_slice_axis(scan)
    in_plane_axes = tuple(axis for axis in range(3) if axis != slice_axis)
    if scan.fourier != in_plane_axes or scan.mask is None:
        encoding = scan.create_encoding()
        peak = float(np.abs(scan.data).max())
        coil_images = encoding.adjoint(torch.as_tensor(scan.data / peak).to(torch.complex64))
        is_acquired = encoding.density.amax(slice_axis, keepdim=True) > MIN_ACQUIRED_DENSITY
        mask = np.broadcast_to(is_acquired.numpy(), scan.grid.shape).copy()
        kspace = centered_fft(coil_images, [axis - 3 for axis in in_plane_axes]).numpy() * mask * peak
        source = replace(scan.source, layout=None)
        scan = replace(
            scan, data=kspace, fourier=in_plane_axes, mask=mask, trajectory=None, calibration=None, source=source
        )
    return extract_slab(scan, scan.grid.get_crop_slices(scan.fov_grid)[slice_axis])


def extract_slab(scan: Scan, slice_range: slice) -> Scan:
    """Return the slices `slice_range` of a scan whose slice axis is not in k-space."""
    slice_axis = get_slice_axis(scan)
    window = tuple(slice_range if axis == slice_axis else slice(0, None) for axis in range(3))
    index = (..., *window)
    data = scan.data[index].copy()
    grid = scan.grid.crop_or_pad(tuple(axis_range.start for axis_range in window), data.shape[1:])
    fov_shape = list(scan.fov_grid.shape)
    fov_shape[slice_axis] = grid.shape[slice_axis]
    return replace(
        scan,
        data=data,
        mask=None if scan.mask is None else scan.mask[index].copy(),
        calibration=None if scan.calibration is None else scan.calibration[index].copy(),
        grid=grid,
        fov_shape=tuple(fov_shape),
        source=replace(scan.source, layout=None),
    )


def extract_middle_slab(scan: Scan, thickness_mm: float, position_fraction: float = 0.5) -> Scan:
    """Return a slab of about `thickness_mm`, centered at `position_fraction` (0 to 1) along the slice axis."""
    slice_axis = get_slice_axis(scan)
    total_count = scan.grid.shape[slice_axis]
    slice_count = min(total_count, max(1, round(thickness_mm / scan.grid.voxel_mm[slice_axis])))
    start = min(max(0, round(position_fraction * total_count - slice_count / 2)), total_count - slice_count)
    return extract_slab(scan, slice(start, start + slice_count))


def apply_mask(scan: Scan, mask: np.ndarray) -> Scan:
    """Keep only those samples of a Cartesian scan where `mask`, which broadcasts to (x, y, z), is true."""
    return replace(scan, data=scan.data * mask, mask=scan.mask & mask)


def undersample_scan(
    scan: Scan, pattern: Pattern, sampling_fraction: float, seed: int = 0, axis: int | None = None
) -> Scan:
    """Apply one sampling mask to every slice of a scan from `convert_to_slices`.

    `axis` is the phase-encode axis, along which lines are skipped; by default, the first k-space axis.
    """
    phase_axis, readout_axis = scan.fourier if axis in (None, scan.fourier[0]) else scan.fourier[::-1]
    plane_shape = (scan.grid.shape[phase_axis], scan.grid.shape[readout_axis])
    plane_mask = create_sampling_mask(plane_shape, pattern, sampling_fraction, np.random.default_rng(seed))
    return apply_mask(scan, np.moveaxis(plane_mask[..., None], (0, 1), (phase_axis, readout_axis)))
