"""Coil map estimation (coil sensitivity maps from low-resolution images), and coil combination.

Coil images have shape (coil, x, y, slice), or (coil, batch, x, y, slice).
"""

import math

from ksurf.core.arrays import Array, get_namespace
from ksurf.operators.fft import centered_fft, compute_axis_frequencies
from ksurf.operators.resampling import gaussian_filter

SINGLE_COIL_SIGMA_MM = 5.0  # the map is then only a phase estimate
MULTI_COIL_SIGMA_MM = 6.5


def root_sum_of_squares[A: Array](coil_images: A) -> A:
    return get_namespace(coil_images).sqrt((coil_images * coil_images.conj()).real.sum(0))


def combine_coils[A: Array](coil_images: A, coil_maps: A) -> A:
    """Apply the adjoint of the coil sensitivity operator: (coil, x, y, slice) to (x, y, slice)."""
    products = coil_maps.conj() * coil_images
    return products.squeeze(0) if len(products) == 1 else products.sum(0)


def estimate_echo_phase_ramp[A: Array](coil_images: A) -> A:
    """Return the in-plane linear phase factor, shape (..., x, y, 1), of an echo that peaks off center in k-space."""
    xp = get_namespace(coil_images)
    power = xp.square(abs(centered_fft(coil_images, [-3, -2]))).sum(0).sum(axis=-1, keepdims=True)
    peak_weights = xp.square(power / xp.amax(power, axis=(-3, -2), keepdims=True).clip(min=1e-30))
    ramps = []
    for axis in (-3, -2):
        frequencies = compute_axis_frequencies(power, axis)
        centroid = (peak_weights * xp.exp(2j * math.pi * frequencies)).sum(axis=(-3, -2), keepdims=True)
        ramps.append(xp.exp(1j * xp.angle(centroid) * frequencies * power.shape[axis]))
    return ramps[0] * ramps[1]


def estimate_coil_maps[A: Array](coil_images: A, pixel_mm: tuple[float, float]) -> A:
    """Estimate coil sensitivity maps (coil, x, y, slice) with unit root sum of squares from zero-filled coil images.

    The maps also absorb the image's smooth phase, so the coil-combined image is nearly real.
    """
    sigma_mm = SINGLE_COIL_SIGMA_MM if len(coil_images) == 1 else MULTI_COIL_SIGMA_MM
    ramp = estimate_echo_phase_ramp(coil_images)
    blurred = gaussian_filter(coil_images * ramp.conj(), [sigma_mm / pixel_mm[0], sigma_mm / pixel_mm[1], 0])
    return blurred * ramp / root_sum_of_squares(blurred).clip(min=1e-12)
