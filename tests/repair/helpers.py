"""Small head phantoms in k-space, and accessors for a scan's repairs."""

from functools import cache

import numpy as np

import ksurf
from ksurf import Grid
from tests.phantoms import compute_kspace, compute_world_coordinates, create_blob, create_coil_images

VOXEL_MM = (3, 3, 6)
NOISE_STD = 4


@cache
def create_head(shape=(57, 64, 6)):
    """An asymmetric head with white matter at 100, a scalp, ventricles and a small lesion of 250."""
    points = compute_world_coordinates(Grid.create_centered(shape, VOXEL_MM))
    head = 120 * create_blob(points, 0, (70, 80, 75)) - 110 * create_blob(points, 0, (64, 74, 69))
    head += 90 * create_blob(points, (1, 0, 2), (59, 69, 64)) - 80 * create_blob(points, (10, 6, 6), (8, 24, 14))
    head += 150 * create_blob(points, (-27, -20, -3), (5, 5, 7))
    head.flags.writeable = False
    return head


def create_kspace(coil_count=1, axes=(0, 1), seed=0, head=None):
    """Noisy k-space (coil, x, y, z)."""
    images = create_coil_images(create_head() if head is None else head, coil_count, NOISE_STD, seed)
    return compute_kspace(images, tuple(axis + 1 for axis in axes)) if axes else images


def create_image(seed=0, head=None):
    return np.abs(create_coil_images(create_head() if head is None else head, 1, NOISE_STD, seed)[0])


def create_scan(data, axes="x,y,z", fourier="xy", **options):
    fourier = fourier if np.iscomplexobj(data) else None
    return ksurf.from_array(data, axes=axes, fourier=fourier, voxel_size=VOXEL_MM, **options)


def get_repairs(scan):
    return {repair.code: repair.details for repair in scan.source.repairs}


def get_warning_codes(scan):
    return [warning.code for warning in scan.source.warnings]


def reconstruct_image(scan):
    return scan.compute_zero_filled().data
