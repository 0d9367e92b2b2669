"""NumPy operations that the repairs share. Spatial axes are numbered 0 to 2, and are the last three of an array."""

from collections.abc import Sequence

import numpy as np

from ksurf.core.geometry import AxisTransform, get_other_axes
from ksurf.operators.fft import centered_fft, centered_ifft, reshape_for_broadcast
from ksurf.scans.scan import Scan

TINY = 1e-30  # added to denominators, for data that are normalized to a peak of 1


def get_array_axes(axes: Sequence[int]) -> tuple[int, ...]:
    return tuple(axis - 3 for axis in axes)


def get_in_plane_axes(scan: Scan) -> tuple[int, ...]:
    return tuple(sorted(AxisTransform.slices_last(scan.fov_grid).order[:2]))


def get_kspace_plane_axes(scan: Scan) -> tuple[int, ...]:
    """Return the Fourier axes of 2D k-space, and the in-plane axes of any other scan."""
    return scan.fourier if len(scan.fourier) == 2 else get_in_plane_axes(scan)


def transform_to_kspace(image: np.ndarray, axes: Sequence[int]) -> np.ndarray:
    return centered_fft(image, get_array_axes(axes))


def transform_to_image(kspace: np.ndarray, axes: Sequence[int]) -> np.ndarray:
    return centered_ifft(kspace, get_array_axes(axes))


def compute_frequency_grid(shape: Sequence[int], axis: int) -> np.ndarray:
    """Return the frequencies along `axis` in cycles per voxel, shaped to broadcast."""
    size = shape[axis - 3]
    return reshape_for_broadcast((np.arange(size) - size // 2) / size, axis - 3)


def shift_kspace(kspace: np.ndarray, shifts: Sequence[float]) -> np.ndarray:
    """Shift the image of `kspace` circularly by `shifts` voxels along x, y and z, with a linear phase."""
    for axis, shift in enumerate(shifts):
        if shift:
            ramp = np.exp(-2j * np.pi * shift * compute_frequency_grid(kspace.shape, axis))
            kspace = kspace * ramp.astype(np.complex64)
    return kspace


def normalize_peak(data: np.ndarray) -> tuple[np.ndarray, float]:
    """Return `data` divided by its peak, so that squares stay within the range of float32, and the peak."""
    peak = float(np.abs(data).max()) or 1.0
    return data / peak, peak


def compute_power(data: np.ndarray) -> np.ndarray:
    """Return the squared magnitude (x, y, z) of `data` (coil, x, y, z), summed over the coils."""
    power = np.abs(data)
    power *= power
    return power[0] if len(power) == 1 else power.sum(0)


def blur_periodic(array: np.ndarray, axes: Sequence[int], pass_count: int = 1) -> np.ndarray:
    """Convolve circularly with the kernel (1, 2, 1) / 4, `pass_count` times along each of `axes`."""
    for axis in get_array_axes(axes) * pass_count:
        array = (np.roll(array, 1, axis) + 2 * array + np.roll(array, -1, axis)) / 4
    return array


def dilate_mask(mask: np.ndarray, axes: Sequence[int], radius: int) -> np.ndarray:
    return blur_periodic(mask.astype(np.float32), axes, radius) > 0


def compute_profile(array: np.ndarray, axis: int) -> np.ndarray:
    """Return the mean of `array` (x, y, z) over the axes other than `axis`."""
    return array.mean(get_other_axes(axis), dtype=float)
