"""Resampled and zero-filled copies of an image, as processing pipelines and consoles export them."""

import numpy as np
from scipy import fft, ndimage
from scipy.spatial.transform import Rotation

from ksurf.core.geometry import Grid, Volume

FERMI_RADIUS = 0.48  # in cycles per acquired pixel
FERMI_WIDTH = 0.03


def resample_image(
    volume: Volume,
    order: int,
    rotation_degrees: tuple[float, float, float] = (0, 0, 0),
    voxel_mm: float = 1.0,
    shape: tuple[int, ...] | None = None,
) -> Volume:
    """Interpolate by a spline of `order` onto an isotropic grid, rotated by a rotation vector, in the same world."""
    grid = volume.grid.with_voxel_size(voxel_mm, shape)
    affine = np.eye(4)
    affine[:3, :3] = Rotation.from_rotvec(rotation_degrees, degrees=True).as_matrix() @ grid.affine[:3, :3]
    affine[:3, 3] = grid.center - affine[:3, :3] @ (np.array(grid.shape) - 1) / 2
    mapping = np.linalg.solve(volume.affine, affine)
    if any(rotation_degrees):
        data = ndimage.affine_transform(volume.data, mapping, output_shape=grid.shape, order=order)
    else:  # the same interpolation, but separable and much faster
        data = volume.data
        for axis, (size, count) in enumerate(zip(volume.shape, grid.shape, strict=True)):
            matrix = ndimage.affine_transform(
                np.eye(size),
                [mapping[axis, axis], 1],
                [mapping[axis, 3], 0],
                (count, size),
                order=order,
                mode="nearest",
            )
            data = np.moveaxis(np.tensordot(matrix.astype(np.float32), data, (1, axis)), 0, axis)
    return Volume(data.clip(0).astype(np.float32), affine)


def zero_fill_image(volume: Volume, factor: float, *, has_filter: bool = False) -> Volume:
    """Zero-fill the first two axes by `factor`, optionally after a radial Fermi filter, and take the magnitude."""
    kspace = fft.fft2(volume.data, axes=(0, 1), norm="forward")
    indices = [np.rint(fft.fftfreq(size, 1 / size)).astype(int) for size in volume.shape[:2]]
    if has_filter:
        radius = np.hypot.outer(indices[0] / volume.shape[0], indices[1] / volume.shape[1])
        kspace /= 1 + np.exp((radius[..., None] - FERMI_RADIUS) / FERMI_WIDTH)
    shape = (round(volume.shape[0] * factor), round(volume.shape[1] * factor), volume.shape[2])
    padded = np.zeros(shape, np.complex64)
    padded[np.ix_(*indices)] = kspace
    grid = Grid(shape, volume.affine @ np.diag([*np.divide(volume.shape, shape), 1]))
    return Volume(np.abs(fft.ifft2(padded, axes=(0, 1), norm="forward")), grid.affine)


def mask_image(volume: Volume, radii_mm: tuple[float, float, float]) -> Volume:
    """Set the voxels outside a central ellipsoid to zero, as skull stripping does."""
    axes = zip(volume.shape, volume.grid.voxel_mm, radii_mm, strict=True)
    x, y, z = np.ix_(*((np.arange(size) - (size - 1) / 2) * voxel_mm / radius for size, voxel_mm, radius in axes))
    return Volume(volume.data * (x**2 + y**2 + z**2 < 1), volume.affine)
