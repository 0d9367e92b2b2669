"""A textured head phantom, and conversions to scans and tissue maps."""

from functools import cache

import numpy as np
from scipy import ndimage

import ksurf
from benchmarks.flag_defects import transform_to_kspace
from ksurf.flags.detection import detect_defects
from ksurf.methods.tissue_map import TissueMap
from tests.phantoms import compute_world_coordinates

VOXEL_MM = np.array([2.0, 2.0, 8.0])
GRID = ksurf.Grid.create_centered((91, 106, 18), VOXEL_MM)
SHEAR = np.array([[1, 0.1, 0], [0.1, 1, 0], [0, 0, 1]])  # no real head is mirror-symmetric about an image axis
RADIUS = np.linalg.norm(compute_world_coordinates(GRID) @ SHEAR / (60, 76, 56), axis=-1)  # 1 on the brain's surface
NOISE_STD = 0.03


@cache
def create_head():
    """Noise-free images (1, x, y, z) of a brain with random folds, a skull and a scalp."""
    folds = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=GRID.shape), (1.5, 1.5, 0.5))
    brain = np.where(folds > 0, 1.1, 0.75)
    image = np.select([RADIUS < 1, RADIUS < 1.08, RADIUS < 1.18], [brain, 0.1, 1.6])
    return ndimage.gaussian_filter(image, (0.6, 0.6, 0))[None].astype(np.complex64)


def create_scan(images=None, *, as_kspace=False, mask=True):
    images = create_head() if images is None else images
    noise = np.random.default_rng(1).normal(0, NOISE_STD, (*images.shape, 2)) @ (1, 1j)
    images = (images + noise).astype(np.complex64)
    grid = ksurf.Grid.create_centered(images.shape[1:], VOXEL_MM)
    if not as_kspace:
        return ksurf.Scan(np.abs(images), grid)
    mask = np.broadcast_to(mask, grid.shape).copy()
    return ksurf.Scan(transform_to_kspace(images) * mask, grid, fourier=(0, 1), mask=mask)


def create_tissue_map(brain_mask, gray_fraction=0.5):
    """Fractions on the grid that `create_scan` gives to images of that shape."""
    fractions = np.multiply.outer([-1, 0, gray_fraction, 1 - gray_fraction, 0], brain_mask).astype(np.float32)
    fractions[0] += 1
    return TissueMap(fractions, ksurf.Grid.create_centered(brain_mask.shape, VOXEL_MM).affine)


def find_warnings(scan, **options):
    findings = detect_defects(scan, 1.0, **options)
    return [finding.warning for finding in findings if finding.warning]


def find_codes(scan, **options):
    return [warning.code for warning in find_warnings(scan, **options)]
