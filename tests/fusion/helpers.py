"""Small sessions of a phantom with folds, which the method `zero-filled` reconstructs quickly."""

from functools import cache, partial

import numpy as np
from nibabel.affines import apply_affine, from_matvec
from scipy import ndimage
from scipy.spatial.transform import Rotation

import ksurf
from tests.phantoms import compute_world_coordinates

TEXTURE_GRID = ksurf.Grid.create_centered((64, 64, 64), 2)
RADII_MM = (30, 36, 27)
FOV_MM = (84, 96, 80)
SLICE_AXES = {"sagittal": 0, "coronal": 1, "axial": 2}
NO_MOTION = np.eye(4)

fuse_quickly = partial(ksurf.fuse, method="zero-filled")


@cache
def create_texture(person):
    noise = ndimage.gaussian_filter(np.random.default_rng(person).normal(size=TEXTURE_GRID.shape), 1.1)
    return noise / noise.std()


def sample_head(points, person=0):
    """An ellipsoid of intensity 1 with a texture that is the person's own."""
    indices = np.moveaxis(apply_affine(np.linalg.inv(TEXTURE_GRID.affine), points), -1, 0)
    texture = np.tanh(ndimage.map_coordinates(create_texture(person), indices, order=1))
    return (1 + 0.3 * texture) * np.clip(12 * (1 - np.linalg.norm(points / RADII_MM, axis=-1)), 0, 1)


def create_motion(rotation_degrees, shift_mm):
    return from_matvec(Rotation.from_rotvec(rotation_degrees, degrees=True).as_matrix(), shift_mm)


def create_scan(plane, motion=NO_MOTION, *, person=0, gain=1.0, origin_mm=(0, 0, 0), distort=np.asarray):
    """A volume with 4 mm slices. Its header shows `origin_mm`, but not the `motion` of the head."""
    axis = SLICE_AXES[plane]
    voxel_mm = np.where(np.arange(3) == axis, 4, 1.6)
    grid = ksurf.Grid.create_centered(tuple(np.round(FOV_MM / voxel_mm).astype(int)), voxel_mm)
    points = compute_world_coordinates(grid)
    planes = [distort(points + offset_mm * np.eye(3)[axis]) for offset_mm in (-1.5, 0, 1.5)]
    image = np.mean([sample_head(apply_affine(np.linalg.inv(motion), plane), person) for plane in planes], axis=0)
    noise = np.random.default_rng([axis, person, round(100 * gain)]).normal(0, 0.03, (2, *grid.shape))
    affine = from_matvec(np.eye(3), origin_mm) @ grid.affine
    return ksurf.Volume((gain * np.hypot(image + noise[0], noise[1])).astype(np.float32), affine)


def measure_error(result):
    """The RMS error inside the first person's head."""
    expected = sample_head(compute_world_coordinates(result.enhanced.grid))
    return np.sqrt(np.mean((result.enhanced.data - expected)[ndimage.minimum_filter(expected, 5) > 0.6] ** 2))


def list_codes(result):
    return [item["code"] for item in result.provenance["diagnostics"] if item["code"] != "fusion_not_calibrated"]
