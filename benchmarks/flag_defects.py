"""Synthetic defects that cannot be repaired, for coil images of shape (coil, x, y, z)."""

from collections.abc import Sequence

import numpy as np
from scipy import fft, ndimage

IN_PLANE_AXES = (1, 2)
SHOT_COUNT = 8
LINE_ORDERS = ("sequential", "interleaved", "random")


def transform_to_kspace(images: np.ndarray) -> np.ndarray:
    return fft.fftshift(fft.fft2(fft.ifftshift(images, IN_PLANE_AXES), axes=IN_PLANE_AXES, norm="ortho"), IN_PLANE_AXES)


def transform_to_image(kspace: np.ndarray) -> np.ndarray:
    images = fft.ifft2(fft.ifftshift(kspace, IN_PLANE_AXES), axes=IN_PLANE_AXES, norm="ortho")
    return fft.fftshift(images, IN_PLANE_AXES)


def move_head(
    images: np.ndarray, voxel_mm: np.ndarray, degrees: float, shift_mm: Sequence[float], axes: tuple[int, int] = (0, 1)
) -> np.ndarray:
    """Rotate about the center, and then shift, in the plane of the spatial `axes`. Both are sinc-interpolated."""
    first, second = axes

    def translate_lines(array: np.ndarray, axis: int, distance_mm: np.ndarray | float) -> np.ndarray:
        frequencies = fft.fftfreq(array.shape[axis + 1], voxel_mm[axis]).reshape(-1, *[1] * (2 - axis))
        ramp = np.exp(-2j * np.pi * frequencies * distance_mm).astype(np.complex64)
        return fft.ifft(fft.fft(array, axis=axis + 1) * ramp, axis=axis + 1)

    def compute_positions(axis: int) -> np.ndarray:
        size = images.shape[axis + 1]
        return ((np.arange(size) - size / 2) * voxel_mm[axis]).reshape(-1, *[1] * (2 - axis))

    angle = np.radians(degrees)
    shear = -np.tan(angle / 2) * compute_positions(second)  # a rotation is a product of three shears
    moved = translate_lines(images, first, shear)
    moved = translate_lines(moved, second, np.sin(angle) * compute_positions(first) + shift_mm[1])
    return translate_lines(moved, first, shear + shift_mm[0])


def select_moved_lines(line_count: int, order: str, rng: np.random.Generator) -> np.ndarray:
    """Return the mask of the phase-encode lines that are acquired in the second half of the scan."""
    indices = np.arange(line_count)
    times = {"sequential": indices / line_count, "interleaved": indices % SHOT_COUNT / SHOT_COUNT}
    return times.get(order, rng.permutation(line_count) / line_count) >= 0.5


def mix_lines(images: np.ndarray, moved: np.ndarray, axis: int, order: str, rng: np.random.Generator) -> np.ndarray:
    """Take half of the k-space lines along the in-plane `axis` from `moved`."""
    is_moved = select_moved_lines(images.shape[axis + 1], order, rng).reshape(-1, *[1] * (2 - axis))
    return transform_to_image(np.where(is_moved, transform_to_kspace(moved), transform_to_kspace(images)))


def wrap_around(images: np.ndarray, axis: int, start: int, size: int) -> np.ndarray:
    """Reduce the field of view along the spatial `axis` to `size` voxels from `start`, and fold the rest into it."""
    planes = np.moveaxis(images, axis + 1, 0)
    folded = np.zeros((size, *planes.shape[1:]), images.dtype)
    for index, plane in enumerate(planes):
        folded[(index - start) % size] += plane
    return np.moveaxis(folded, 0, axis + 1)


def create_phantom(shape: Sequence[int], voxel_mm: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return a sphere, a cylinder or a box of intensity 1, with up to 12 cylindrical inserts of other intensities."""
    x, y, z = np.meshgrid(
        *((np.arange(size) - size / 2) * step for size, step in zip(shape, voxel_mm, strict=True)),
        indexing="ij",
        sparse=True,
    )
    radius = rng.uniform(0.3, 0.45) * min(np.multiply(shape, voxel_mm)[:2])
    distances = (np.sqrt(x**2 + y**2 + z**2), np.hypot(x, y) + 0 * z, np.maximum(abs(x), abs(y)) * 1.2 + 0 * z)
    is_inside = distances[rng.integers(len(distances))] < radius
    image = is_inside.astype(np.float32)
    for _ in range(rng.choice([0, 3, 12])):
        center = rng.uniform(-0.55, 0.55, 2) * radius
        image[is_inside & (np.hypot(x - center[0], y - center[1]) < rng.uniform(3, 12))] = rng.uniform(0, 1.8)
    return ndimage.gaussian_filter(image, (0.6, 0.6, 0))[None].astype(np.complex64)
