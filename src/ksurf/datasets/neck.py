"""Random synthetic neck and face tissue for heads that are defaced, or cropped just below the brain.

The anatomy is schematic, with T1-weighted intensities relative to white matter. Lengths are in mm of an adult head and
scale with the brain. Positions are RAS offsets from the inferior end of the brainstem.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from ksurf.datasets.subjects import Subject
from ksurf.operators.resampling import gaussian_filter, resize_axis
from ksurf.operators.segmentation import close_mask, compute_depth_mm, compute_distance_mm

REFERENCE_STD_MM = (32.0, 40.0)  # of an adult brain along x and y; a slab does not show the one along z
NECK_LENGTH_MM = 60  # below the brain
ANTERIOR_MARGIN_MM = 28
COARSE_VOXEL_MM = 2.4  # of the synthetic tissue; distance maps have twice this voxel size
MIN_COARSE_VOXELS = 4
BRAINSTEM_HALF_WIDTH_MM = 8
BRAINSTEM_LENGTH_FRACTIONS = (0.3, 0.6)  # the search range, from the occipital to the frontal pole
FRONTAL_LOBE_LENGTH_MM = 28
FOREHEAD_HEIGHT_MM = 35  # above the floor of the frontal lobe

MIN_HEAD_INTENSITY = 0.15
HEAD_CLOSING_RADIUS_MM = 8
BLENDING_WIDTH_MM = 6
SCALP_THICKNESS_MM = 11  # with the skull
SURFACE_SMOOTHING_MM = 5
WARP_AMPLITUDE_MM = 2.5
MUSCLE_COUNT_RANGE = (14, 44)
MUSCLE_BOX_MM = ((0, -75, -70), (70, 110, 50))  # of the right half, which is mirrored
MUSCLE_ELONGATION = 2.5  # along z
MUSCLE_INTENSITY_RANGE = (0.45, 0.75)
FAT_INTENSITY_RANGE = (1.0, 2.0)
BONE_INTENSITY = 0.08


@dataclass(frozen=True)
class _Landmarks:
    """The position and size of a brain."""

    origin: np.ndarray  # the voxel indices of the inferior end of the brainstem
    voxels_per_mm: float
    midline_mm: float
    frontal_pole_mm: float  # along y
    frontal_floor_mm: float  # along z


@dataclass
class _Phantom:
    """An image (x, y, z) under construction, with the randomly warped coordinates of its voxels."""

    x: Tensor  # the distance from the midline, so that each structure is mirrored
    y: Tensor
    z: Tensor
    image: Tensor
    fat_intensity: float
    muscle_intensity: float

    def compute_ellipsoid_distance(self, center: Sequence[float], radii: Sequence[float]) -> Tensor:
        """Return the approximate signed distance, negative inside, from an ellipsoid and its mirror image in x."""
        squared = torch.zeros_like(self.x)
        for axis, position, radius in zip((self.x, self.y, self.z), center, radii, strict=True):
            offset = axis - position
            squared.addcmul_(offset, offset, value=radius**-2)
        return squared.sqrt_().sub_(1).mul_(min(radii))

    def fill_region(self, distance_mm: Tensor, intensity: Tensor | float) -> None:
        """Set `intensity` where the signed `distance_mm` is negative, with a partial-volume edge."""
        self.image.addcmul_((distance_mm / -COARSE_VOXEL_MM).add_(0.5).clamp_(0, 1), intensity - self.image)


def add_neck_and_face(subject: Subject, rng: np.random.Generator) -> Subject:
    """Pad `subject`, which has a scalp, and fill its missing neck and face. The brain's voxels do not change."""
    if not subject.brain_mask.any():
        return subject
    landmarks = _find_landmarks(subject)
    voxels_per_mm = landmarks.voxels_per_mm
    inferior = max(0, round(NECK_LENGTH_MM * voxels_per_mm - landmarks.origin[2]))
    face_stop = round(landmarks.origin[1] + (landmarks.frontal_pole_mm + ANTERIOR_MARGIN_MM) * voxels_per_mm)
    size_x, size_y, size_z = subject.image.shape
    padded = subject.crop_or_pad((0, 0, -inferior), (size_x, max(size_y, face_stop), size_z + inferior))
    landmarks = replace(landmarks, origin=np.add(landmarks.origin, (0, 0, inferior)))
    height = round(landmarks.origin[2] + (landmarks.frontal_floor_mm + FOREHEAD_HEIGHT_MM) * voxels_per_mm)
    real = padded.image[..., :height].float().cpu()
    brain_mask = padded.brain_mask[..., :height].cpu()
    stride = max(1.0, COARSE_VOXEL_MM * voxels_per_mm)
    if min(real.shape) < MIN_COARSE_VOXELS * stride:
        return subject
    synthetic, weight = (
        _resize_volume(volume, real.shape) for volume in _synthesize_tissue(real, brain_mask, landmarks, stride, rng)
    )
    image = padded.image.clone()
    image[..., :height] = torch.lerp(real, synthetic, weight.masked_fill_(brain_mask, 0))
    return replace(padded, image=image)


def _find_landmarks(subject: Subject) -> _Landmarks:
    voxels_per_mm = float(np.mean(np.maximum(subject.brain_voxel_samples.std(0)[:2], 1) / REFERENCE_STD_MM))
    brain_mask = subject.brain_mask.cpu().numpy()
    x, y = np.nonzero(brain_mask.any(2))
    floor = brain_mask.argmax(2)[x, y]  # the most inferior brain voxel of each column
    length_fraction = (y - y.min()) / max(1, int(np.ptp(y)))
    is_central = np.abs(x - x.mean()) < BRAINSTEM_HALF_WIDTH_MM * voxels_per_mm
    is_central &= (length_fraction > BRAINSTEM_LENGTH_FRACTIONS[0]) & (length_fraction < BRAINSTEM_LENGTH_FRACTIONS[1])
    if not is_central.any():
        is_central[:] = True
    is_brainstem = is_central & (floor <= floor[is_central].min() + COARSE_VOXEL_MM * voxels_per_mm)
    origin = np.array([x[is_brainstem].mean(), y[is_brainstem].mean(), floor[is_brainstem].min()])
    frontal_floor = np.percentile(floor[y >= y.max() - FRONTAL_LOBE_LENGTH_MM * voxels_per_mm], 25)
    offsets_mm = (np.array([x.mean(), y.max(), frontal_floor]) - origin) / voxels_per_mm
    return _Landmarks(origin, voxels_per_mm, *offsets_mm.tolist())


def _resize_volume(volume: Tensor, shape: Sequence[int]) -> Tensor:
    """Resample `volume` linearly to `shape`, over the same field of view."""
    for axis in range(3):
        volume = resize_axis(volume, shape[axis], volume.shape[axis] / shape[axis], axis, linear=True)
    return volume.contiguous()


def _create_noise(shape: Sequence[int], correlation_length_mm: float, rng: np.random.Generator) -> Tensor:
    """Return value noise on the coarse grid, with a standard deviation of about 0.6."""
    knot_counts = [int(size * COARSE_VOXEL_MM / correlation_length_mm) + 2 for size in shape]
    return _resize_volume(torch.as_tensor(rng.standard_normal(knot_counts, np.float32)), shape)


def _synthesize_tissue(
    real: Tensor, brain_mask: Tensor, landmarks: _Landmarks, stride: float, rng: np.random.Generator
) -> tuple[Tensor, Tensor]:
    """Return the synthetic image and its blending weight, on a grid that is `stride` times coarser than `real`."""
    shape = [int(size / stride) for size in real.shape]
    head_distance, brain_distance = _compute_distances(real, brain_mask, shape, stride / landmarks.voxels_per_mm)
    phantom = _create_phantom(real.shape, shape, landmarks, brain_distance, rng)
    outline_distance = _compute_outline_distance(phantom, landmarks, brain_distance, rng)
    skin_distance = -SURFACE_SMOOTHING_MM * torch.logaddexp(
        -outline_distance / SURFACE_SMOOTHING_MM, -head_distance / SURFACE_SMOOTHING_MM
    )
    _add_muscles(phantom, skin_distance < 0, rng)
    fat_thickness = rng.uniform(4, 11) * (1 + 0.4 * _create_noise(shape, 30, rng))
    phantom.fill_region(-skin_distance - fat_thickness, phantom.fat_intensity)
    _add_mouth(phantom, landmarks, rng)
    _add_orbits_and_sinuses(phantom, landmarks, rng)
    _add_vertebrae(phantom, rng)
    skull_thickness = rng.uniform(2, 6) + 2 * _create_noise(shape, 20, rng)
    phantom.fill_region(brain_distance - skull_thickness, rng.uniform(BONE_INTENSITY, 0.25))
    _add_spinal_cord(phantom, rng)
    phantom.fill_region(-skin_distance, 0)
    texture = rng.uniform(0.02, 0.1) * _create_noise(shape, 4, rng) + 0.1 * _create_noise(shape, 40, rng)
    # The offset covers the quantization error of `head_distance`, which would leave a dark seam.
    is_missing = (1 + (head_distance + COARSE_VOXEL_MM) / BLENDING_WIDTH_MM).clamp(0, 1)
    # Real skin outside the synthetic outline is kept, and so is the top of the filled box.
    is_covered = (1 + (head_distance.clamp(min=0) - outline_distance) / BLENDING_WIDTH_MM).clamp(0, 1)
    is_inferior = ((landmarks.frontal_floor_mm + FOREHEAD_HEIGHT_MM - phantom.z) / BLENDING_WIDTH_MM - 1).clamp(0, 1)
    return phantom.image * texture.exp(), is_missing * is_covered * is_inferior


def _compute_distances(real: Tensor, brain_mask: Tensor, shape: Sequence[int], voxel_mm: float) -> list[Tensor]:
    """Return the signed distance from the real head's surface and the distance from the brain, resized to `shape`."""
    half_shape = [size // 2 for size in shape]
    voxel_mm *= 2
    brain = (_resize_volume(brain_mask.float(), half_shape) > 0.5).numpy()
    tissue = brain | (_resize_volume((real > MIN_HEAD_INTENSITY).float(), half_shape) > 0.5).numpy()
    # The head continues above the filled box, so the top face is no surface.
    padding = ((0, 0), (0, 0), (0, MIN_COARSE_VOXELS))
    head = close_mask(np.pad(tissue, padding, mode="edge"), HEAD_CLOSING_RADIUS_MM, voxel_mm)
    head_distance = np.where(
        head, voxel_mm / 2 - compute_depth_mm(head, voxel_mm), compute_distance_mm(head, voxel_mm) - voxel_mm / 2
    )
    distances = head_distance[..., :-MIN_COARSE_VOXELS], compute_distance_mm(brain, voxel_mm) - voxel_mm / 4
    return [_resize_volume(gaussian_filter(torch.as_tensor(array).float(), [0.5] * 3), shape) for array in distances]


def _create_phantom(
    fine_shape: Sequence[int],
    shape: Sequence[int],
    landmarks: _Landmarks,
    brain_distance: Tensor,
    rng: np.random.Generator,
) -> _Phantom:
    axes = [
        ((torch.arange(size) + 0.5) * fine_size / size - 0.5 - origin) / landmarks.voxels_per_mm
        for size, fine_size, origin in zip(shape, fine_shape, landmarks.origin.tolist(), strict=True)
    ]
    # The warp vanishes at the brain, so that the spinal cord stays aligned with the brainstem.
    amplitude = WARP_AMPLITUDE_MM * (brain_distance / 15).clamp(0, 1)
    x, y, z = (axis + amplitude * _create_noise(shape, 18, rng) for axis in torch.meshgrid(*axes, indexing="ij"))
    x -= landmarks.midline_mm * (y.abs() / 40).clamp(max=1)
    y -= rng.uniform(-0.1, 0.3) * z.clamp(max=0)  # flexion of the neck
    fat_intensity = rng.uniform(*FAT_INTENSITY_RANGE)
    return _Phantom(x.abs(), y, z, torch.zeros(list(shape)), fat_intensity, rng.uniform(*MUSCLE_INTENSITY_RANGE))


def _compute_outline_distance(
    phantom: _Phantom, landmarks: _Landmarks, brain_distance: Tensor, rng: np.random.Generator
) -> Tensor:
    """Return the signed distance from the union of the neck, the face, the nose and the scalp."""
    front, floor = landmarks.frontal_pole_mm, landmarks.frontal_floor_mm
    neck = phantom.compute_ellipsoid_distance((0, -2, -70), (rng.uniform(52, 68), rng.uniform(54, 70), 220))
    face = phantom.compute_ellipsoid_distance((0, front - 62, floor - 42), (rng.uniform(62, 72), 68, 85))
    cheeks = phantom.compute_ellipsoid_distance((24, front - 32, floor - 22), (34, 34, 45))
    nose = phantom.compute_ellipsoid_distance((0, front + 2, floor - 40), (12, rng.uniform(12, 24), 26))
    return torch.stack([neck, face, cheeks, nose, brain_distance - SCALP_THICKNESS_MM]).amin(0)


def _add_muscles(phantom: _Phantom, is_inside: Tensor, rng: np.random.Generator) -> None:
    """Fill `is_inside` with elongated Voronoi cells: muscles, a few glands and fat pads, with fat between them."""
    count = int(rng.integers(*MUSCLE_COUNT_RANGE))
    centers = torch.as_tensor(rng.uniform(*MUSCLE_BOX_MM, (count, 3)) / (1, 1, MUSCLE_ELONGATION)).float()
    points = torch.stack([phantom.x, phantom.y, phantom.z / MUSCLE_ELONGATION], -1)[is_inside]
    distances = torch.cdist(points, centers)
    nearest, cells = distances.min(1)
    second_nearest = distances.scatter_(1, cells[:, None], torch.inf).amin(1)
    intensities = phantom.muscle_intensity * rng.uniform(0.9, 1.1, count)
    is_gland = rng.random(count) < 0.15
    intensities[is_gland] = rng.uniform(phantom.muscle_intensity, phantom.fat_intensity, is_gland.sum())
    phantom.image[is_inside] = torch.as_tensor(intensities).float()[cells]
    boundary_distance = torch.zeros_like(phantom.image).masked_scatter_(is_inside, (second_nearest - nearest) / 2)
    half_width = rng.uniform(0, 1.3) + 1.3 * _create_noise(is_inside.shape, 20, rng)
    phantom.fill_region(boundary_distance - half_width, phantom.fat_intensity * rng.uniform(0.7, 1))
    for _ in range(3):  # blood vessels
        radius = rng.uniform(2, 5)
        vessel = phantom.compute_ellipsoid_distance((*rng.uniform((20, 0), (42, 28)), -30), (radius, radius, 90))
        phantom.fill_region(vessel, rng.uniform(0, 1))


def _add_mouth(phantom: _Phantom, landmarks: _Landmarks, rng: np.random.Generator) -> None:
    """Add the jaw, the tongue and the pharynx."""
    front, palate = landmarks.frontal_pole_mm, landmarks.frontal_floor_mm - rng.uniform(52, 62)
    arch = phantom.compute_ellipsoid_distance((0, front - 70, palate - 25), (rng.uniform(40, 48), 62, 130)).abs()
    jaw = torch.maximum(arch - rng.uniform(3, 6), torch.maximum(front - 78 - phantom.y, phantom.z - palate - 8))
    phantom.fill_region(jaw, BONE_INTENSITY)
    phantom.fill_region(jaw + 3, phantom.fat_intensity * rng.uniform(0.1, 0.9))
    tongue = phantom.compute_ellipsoid_distance((0, front - 48, palate - 26), (24, 32, 24))
    phantom.fill_region(tongue - rng.uniform(0, 4), BONE_INTENSITY)
    phantom.fill_region(tongue, phantom.muscle_intensity * rng.uniform(1, 1.4))
    pharynx = phantom.compute_ellipsoid_distance((0, 40, -30), (rng.uniform(8, 16), rng.uniform(4, 9), 50))
    phantom.fill_region(pharynx, 0)


def _add_orbits_and_sinuses(phantom: _Phantom, landmarks: _Landmarks, rng: np.random.Generator) -> None:
    front, floor = landmarks.frontal_pole_mm, landmarks.frontal_floor_mm
    nasal_cavity = phantom.compute_ellipsoid_distance((0, front - 32, floor - 28), (13, 46, 26))
    mucosa = (3 * _create_noise(phantom.image.shape, 6, rng) + rng.uniform(-1, 1)).clamp(0, 1)
    phantom.fill_region(nasal_cavity, phantom.muscle_intensity * mucosa)
    for center, radii in (((25, front - 30, floor - 44), (13, 17, 15)), ((0, front - 66, floor - 18), (14, 14, 10))):
        sinus = phantom.compute_ellipsoid_distance(center, (rng.uniform(0.6, 1.2) * np.array(radii)).tolist())
        phantom.fill_region(sinus, 0)
    lateral, anterior, superior = rng.uniform((29, front - 17, floor - 19), (34, front - 10, floor - 14))
    orbit = phantom.compute_ellipsoid_distance((lateral - 3, anterior - 12, superior), (17, 27, 16))
    phantom.fill_region(torch.maximum(orbit - 2, phantom.y - anterior), BONE_INTENSITY)
    phantom.fill_region(orbit, phantom.fat_intensity)
    for offset in (-10, 0, 10):  # the rectus muscles and the optic nerve
        center_mm = (lateral - 4 + offset, anterior - 20, superior)
        phantom.fill_region(phantom.compute_ellipsoid_distance(center_mm, (2.5, 18, 4)), phantom.muscle_intensity)
    eyeball = phantom.compute_ellipsoid_distance((lateral, anterior, superior), [rng.uniform(11, 13)] * 3)
    phantom.fill_region(eyeball, rng.uniform(0.15, 0.35))


def _add_vertebrae(phantom: _Phantom, rng: np.random.Generator) -> None:
    """Add the vertebral bodies with their disks, the vertebral arches and the clivus."""
    marrow_intensity = rng.uniform(0.4, 1.2)
    level = torch.sin(2 * torch.pi * (phantom.z / rng.uniform(15, 19) + rng.random()))
    arches = phantom.compute_ellipsoid_distance((0, -3, -45), (22, 21, 60)) + 9 * (level + 0.2).clamp(min=0)
    bodies = phantom.compute_ellipsoid_distance((0, 19, -45), (13, 10, 60))
    clivus = phantom.compute_ellipsoid_distance((0, 29, 22), (13, 10, 18))
    bone = torch.stack([arches, bodies, clivus]).amin(0)
    phantom.fill_region(bone, BONE_INTENSITY)
    phantom.fill_region(bone + 2, torch.where(level > 0.7, 0.35, marrow_intensity))


def _add_spinal_cord(phantom: _Phantom, rng: np.random.Generator) -> None:
    radius = torch.hypot(torch.hypot(phantom.x / 1.2, phantom.y), (phantom.z - 3).relu())
    phantom.fill_region(radius - rng.uniform(7.5, 10.5), rng.uniform(0.15, 0.3))
    phantom.fill_region(radius - rng.uniform(3.8, 5), rng.uniform(0.7, 1))
