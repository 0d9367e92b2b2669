"""The forward model of a simulated acquisition: slice profile, coil sensitivities, phase, undersampling and noise.

The steps take one volume (x, y, z) or a batch of them, so that `simulate` and training share them.
"""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from ksurf.core.geometry import round_voxel_count
from ksurf.operators.coils import root_sum_of_squares
from ksurf.operators.encoding import CartesianEncoding
from ksurf.operators.fft import band_limit, compute_axis_frequencies
from ksurf.operators.masks import Pattern, create_sampling_mask
from ksurf.operators.resampling import apply_matrix, compute_centered_positions, gaussian_filter
from ksurf.operators.slice_profile import create_slice_matrix
from ksurf.simulation.batching import PerExample, broadcast_per_example, get_batch_shape
from ksurf.simulation.random_fields import (
    compute_centered_coordinates,
    create_smooth_field,
    sample_gaussian_like,
)
from ksurf.simulation.scanner_profile import AcquisitionParameters

IN_PLANE_AXES = (-3, -2)
ALL_AXES = (-3, -2, -1)
BIAS_FIELD_LENGTH_RANGE_MM = (70, 160)

# Image phase. Amplitudes are in radians, and the slopes of the linear phase in radians per mm.
SMOOTH_PHASE_AMPLITUDE_RANGE = (0.2, 1.5)
SMOOTH_PHASE_LENGTH_RANGE_MM = (40, 110)
ECHO_SHIFT_PROBABILITY = 0.4
SHIFTED_ECHO_SLOPE_STD = 0.06
CENTERED_ECHO_SLOPE_STD = 0.01
SUSCEPTIBILITY_PROBABILITY = 0.3
SUSCEPTIBILITY_AMPLITUDE_RANGE = (0.3, 3)
SUSCEPTIBILITY_LENGTH_MM = 18
MAX_AIR_INTENSITY = 0.15
AIR_BLUR_SIGMA_MM = 5

# Receive coils. The ring's radius is relative to the field of view, and the other two to that radius.
COIL_RING_RADIUS_RANGE = (0.65, 0.9)
COIL_HEIGHT_STD = 0.2
COIL_SQUARED_LOOP_RADIUS = 0.2

# Sampling masks.
DEFAULT_CENTER_FRACTION = 0.3
CENTER_FRACTION_RANGE = (0.18, 0.5)
DENSITY_DECAY_RANGE = (0.7, 1.5)
GOLDEN_ANGLE_PROBABILITY = 0.5
THROUGH_PLANE_MASK_PROBABILITY = 0.5
PHASE_ENCODE_Y_PROBABILITY = 0.4
MIN_STRIP_ASPECT_RATIO = 2.5


@dataclass(frozen=True, eq=False)
class Acquisition:
    kspace: Tensor  # (coil, x, y, slice), noisy and masked
    encoding: CartesianEncoding
    voxel_mm: tuple[float, ...]


def create_bias_field(like: Tensor, voxel_mm: float, std: PerExample, rng: np.random.Generator) -> Tensor:
    """Return a smooth gain for each volume of `like`, whose logarithm has the standard deviation `std`."""
    return torch.exp(std * create_smooth_field(like, (voxel_mm,) * 3, rng.uniform(*BIAS_FIELD_LENGTH_RANGE_MM), rng))


def apply_bias_field(
    images: Tensor, voxel_mm: float, parameters: AcquisitionParameters, rng: np.random.Generator
) -> Tensor:
    """Multiply all `images` (image, x, y, z) by one bias field. The reference keeps it: ksurf corrects no bias."""
    if not parameters.bias_field_std:
        return images
    return images * create_bias_field(images[0], voxel_mm, parameters.bias_field_std, rng)


def simulate_acquisition(
    image: Tensor,
    voxel_mm: float,
    slice_count: int,
    parameters: AcquisitionParameters,
    pattern: Pattern,
    sampling_fraction: float,
    rng: np.random.Generator,
) -> Acquisition:
    """Acquire `image` (x, y, z; white matter at 1) over its whole in-plane field of view, with centered slices."""
    slices = apply_matrix(image, create_stack_matrix(image.shape[2], slice_count, voxel_mm, parameters), -1)
    fov_mm = [size * voxel_mm for size in image.shape[:2]]
    nx, ny = (round_voxel_count(size / pixel) for size, pixel in zip(fov_mm, parameters.pixel_mm, strict=True))
    slice_voxel_mm = (voxel_mm, voxel_mm, parameters.spacing_mm)
    coil_images = limit_bandwidth(create_coil_images(slices, slice_voxel_mm, parameters.coil_count, rng), (nx, ny))
    mask = create_acquisition_mask((nx, ny, slice_count), parameters, pattern, sampling_fraction, rng).to(image.device)
    encoding = CartesianEncoding(mask, ALL_AXES if parameters.is_3d else IN_PLANE_AXES)
    kspace = acquire_samples(coil_images, encoding, 1 / parameters.snr, rng)
    return Acquisition(kspace, encoding, (fov_mm[0] / nx, fov_mm[1] / ny, parameters.spacing_mm))


def create_stack_matrix(
    plane_count: int, slice_count: int, voxel_mm: float, parameters: AcquisitionParameters, offset_mm: float = 0.0
) -> Tensor:
    """Return the weights (slice, plane) of a stack of slices that is centered, but for `offset_mm`."""
    centers = compute_centered_positions(plane_count, slice_count, parameters.spacing_mm / voxel_mm)
    centers = (centers + offset_mm / voxel_mm).clamp(-0.5, plane_count - 0.5)
    return create_slice_matrix(plane_count, centers, parameters.thickness_mm / voxel_mm, parameters.slice_profile)


def create_coil_images(
    slices: Tensor, voxel_mm: tuple[float, ...], coil_count: int, rng: np.random.Generator, phase_gain: PerExample = 1.0
) -> Tensor:
    """Return the complex images (coil, ..., x, y, slice) of real `slices`. A `phase_gain` of 0 leaves out the phase."""
    # The coils have their own random stream, so that a seed gives the same mask and phase for any coil count.
    coil_maps = _create_coil_maps(slices, voxel_mm, coil_count, rng.spawn(1)[0])
    return coil_maps * (slices * torch.exp(1j * phase_gain * create_smooth_phase(slices, voxel_mm, rng)))


def limit_bandwidth(images: Tensor, matrix: tuple[int, int]) -> Tensor:
    """Resample the field of view of `images` (..., x, y, slice) to the acquisition `matrix`."""
    for axis, size in zip(IN_PLANE_AXES, matrix, strict=True):
        images = band_limit(images, size, axis)
    return images


def acquire_samples(
    coil_images: Tensor, encoding: CartesianEncoding, noise_std: PerExample, rng: np.random.Generator
) -> Tensor:
    return encoding.forward(coil_images) + encoding.mask * sample_gaussian_like(coil_images, rng) * noise_std


def create_smooth_phase(slices: Tensor, voxel_mm: tuple[float, ...], rng: np.random.Generator) -> Tensor:
    """Return a phase in radians: a smooth field, a ramp from an off-center echo, and susceptibility near air."""
    batch_shape = get_batch_shape(slices)
    broadcast = partial(broadcast_per_example, device=slices.device)
    amplitude = broadcast(rng.uniform(*SMOOTH_PHASE_AMPLITUDE_RANGE, batch_shape))
    phase = amplitude * create_smooth_field(slices, voxel_mm, rng.uniform(*SMOOTH_PHASE_LENGTH_RANGE_MM), rng)
    x, y, _ = compute_centered_coordinates(slices.shape[-3:], slices.device)
    is_shifted = rng.random(batch_shape) < ECHO_SHIFT_PROBABILITY
    slope_std = np.where(is_shifted, SHIFTED_ECHO_SLOPE_STD, CENTERED_ECHO_SLOPE_STD)
    slope_x, slope_y = broadcast(voxel_mm[0] * rng.normal(0, slope_std, (2, *batch_shape)))
    phase = phase + (slope_x * x + slope_y * y + broadcast(rng.uniform(0, 2 * math.pi, batch_shape)))
    has_susceptibility = rng.random(batch_shape) < SUSCEPTIBILITY_PROBABILITY
    if has_susceptibility.any():
        sigmas = [AIR_BLUR_SIGMA_MM / size_mm for size_mm in voxel_mm]
        air_proximity = gaussian_filter((slices < MAX_AIR_INTENSITY).float(), sigmas)
        log_amplitude = rng.uniform(*np.log(SUSCEPTIBILITY_AMPLITUDE_RANGE).tolist(), size=batch_shape)
        amplitude = broadcast(has_susceptibility * np.exp(log_amplitude))
        phase = phase + amplitude * air_proximity * create_smooth_field(slices, voxel_mm, SUSCEPTIBILITY_LENGTH_MM, rng)
    return phase


def create_acquisition_mask(
    shape: tuple[int, ...],
    parameters: AcquisitionParameters,
    pattern: Pattern,
    sampling_fraction: float,
    rng: np.random.Generator,
    *,
    vary: bool = False,
) -> Tensor:
    """Return the mask of `shape`. `vary` also randomizes the pattern's density and direction, as training needs."""
    mask = _create_pattern_mask(shape, pattern, sampling_fraction, rng, is_3d=parameters.is_3d, vary=vary)
    return _truncate_mask(mask, parameters, rng)


def _create_coil_maps(slices: Tensor, voxel_mm: tuple[float, ...], coil_count: int, rng: np.random.Generator) -> Tensor:
    """Return the sensitivities (coil, ..., x, y, slice) of loops on a ring, normalized to unit root sum of squares."""
    if coil_count == 1:
        return torch.ones(1, *[1] * slices.ndim, device=slices.device)
    batch_shape = get_batch_shape(slices)
    broadcast = partial(broadcast_per_example, device=slices.device)
    coordinates = compute_centered_coordinates(slices.shape[-3:], slices.device)
    radius_mm = rng.uniform(*COIL_RING_RADIUS_RANGE, batch_shape) * max(slices.shape[-3:-1]) * voxel_mm[0]
    x, y, z = (values * size_mm / broadcast(radius_mm) for values, size_mm in zip(coordinates, voxel_mm, strict=True))
    angles = 2 * math.pi * np.add.outer(np.arange(coil_count) / coil_count, rng.random(batch_shape))
    draws = [(rng.normal(0, COIL_HEIGHT_STD, batch_shape), rng.uniform(0, 2 * math.pi, batch_shape)) for _ in angles]
    heights, phases = broadcast(np.array(draws).swapaxes(0, 1))
    in_plane_offset = torch.complex(x - broadcast(np.cos(angles)), y - broadcast(np.sin(angles)))
    squared_distance = in_plane_offset.abs() ** 2 + (z - heights) ** 2
    magnitude = (COIL_SQUARED_LOOP_RADIUS + squared_distance) ** -1.5  # the on-axis Biot-Savart falloff
    return magnitude / root_sum_of_squares(magnitude) * torch.exp(1j * (in_plane_offset.angle() + phases))


def _create_pattern_mask(
    shape: tuple[int, ...],
    pattern: Pattern,
    sampling_fraction: float,
    rng: np.random.Generator,
    *,
    is_3d: bool,
    vary: bool,
) -> Tensor:
    """Return the 2D `pattern`, repeated along the remaining axis of `shape`."""
    mask_axes = (0, 1)
    center_fraction = DEFAULT_CENTER_FRACTION
    density_decay = 1.0
    is_golden_angle = False
    if vary:
        mask_axes = _sample_mask_axes(shape, pattern, rng, is_3d=is_3d)
        center_fraction = rng.uniform(*CENTER_FRACTION_RANGE)
        density_decay = rng.uniform(*DENSITY_DECAY_RANGE)
        is_golden_angle = rng.random() < GOLDEN_ANGLE_PROBABILITY
    mask_shape = (shape[mask_axes[0]], shape[mask_axes[1]])
    mask_2d = create_sampling_mask(
        mask_shape,
        pattern,
        sampling_fraction,
        rng,
        center_fraction=center_fraction,
        density_decay=density_decay,
        golden_angle=is_golden_angle,
    )
    return torch.as_tensor(mask_2d)[..., None].movedim((0, 1), mask_axes).expand(shape)


def _sample_mask_axes(
    shape: tuple[int, ...], pattern: Pattern, rng: np.random.Generator, *, is_3d: bool
) -> tuple[int, int]:
    """Return the phase-encode axis, which for a strip is its long axis, and the pattern's second axis."""
    is_through_plane = is_3d and pattern in ("radial", "random") and rng.random() < THROUGH_PLANE_MASK_PROBABILITY
    if max(shape[:2]) > MIN_STRIP_ASPECT_RATIO * min(shape[:2]):
        phase_axis = int(shape[1] > shape[0])
    else:
        phase_axis = int(rng.random() < PHASE_ENCODE_Y_PROBABILITY)
    return phase_axis, 2 if is_through_plane else 1 - phase_axis


def _truncate_mask(mask: Tensor, parameters: AcquisitionParameters, rng: np.random.Generator) -> Tensor:
    """Remove the samples that zero filling and partial Fourier leave out."""
    frequencies = [compute_axis_frequencies(mask, axis) for axis in ALL_AXES]
    if parameters.zero_fill > 1:
        mask = mask & (torch.maximum(frequencies[0].abs(), frequencies[1].abs()) <= 0.5 / parameters.zero_fill)
    if parameters.partial_fourier < 1:
        axis = rng.integers(3 if parameters.is_3d else 2)
        sign = int(rng.choice([-1, 1]))
        mask = mask & (frequencies[axis] * sign <= parameters.partial_fourier - 0.5)
    return mask
