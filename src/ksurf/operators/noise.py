"""Noise estimation and coil noise prewhitening.

A noise std is the standard deviation of the real part of one voxel or sample.
"""

import math

import numpy as np

from ksurf.core.arrays import Array, convert_like, convert_to_numpy, find_order_statistic, get_namespace
from ksurf.operators.encoding import Encoding
from ksurf.operators.fft import centered_fft, centered_ifft, compute_axis_frequencies
from ksurf.operators.resampling import gaussian_filter

HALF_NORMAL_MEDIAN = 0.6745
SECOND_DIFFERENCE_NORM = 6  # L2 norm of the 3 x 3 kernel
MIN_FOREGROUND_VOXELS = 50
MIN_RELATIVE_DENSITY = 0.02  # frequencies below this count as unsampled
MIN_RELATIVE_POWER = 1e-8  # slices below this were not acquired
POWER_SIGMA_PIXELS = 3
NOISE_QUANTILE = 0.3  # of the local high-frequency power; voxels below it are taken to hold only noise
MIN_RELATIVE_EIGENVALUE = 0.02  # limits the amplification of a dead channel


def compute_second_differences[A: Array](image: A) -> A:
    """Apply second differences along both in-plane axes, scaled to preserve the std of white noise.

    The result is two pixels smaller along those axes.
    """
    xp = get_namespace(image)
    return xp.diff(xp.diff(image, 2, -3), 2, -2) / SECOND_DIFFERENCE_NORM


def estimate_image_noise(image: Array, threshold: float) -> float:
    """Estimate the noise std of `image` (x, y, slice) from its median absolute second difference above `threshold`.

    The background is excluded because scanners filter it or set it to zero.
    """
    differences = abs(compute_second_differences(image))
    foreground = gaussian_filter(image, [1, 1, 0])[1:-1, 1:-1] > threshold
    values = differences[foreground] if foreground.sum() > MIN_FOREGROUND_VOXELS else differences.ravel()
    return _find_lower_median(values) / HALF_NORMAL_MEDIAN if len(values) else 0.0


def _find_lower_median(values: Array) -> float:
    return find_order_statistic(values, (len(values) + 1) // 2)


def estimate_coil_covariance[A: Array](coil_images: A, encoding: Encoding) -> A:
    """Estimate the noise covariance (coil, coil) of the samples from the low-power regions of a high-pass image.

    The diagonal is twice the squared noise std. If aliasing spreads fine anatomy over every slice, the estimate is
    an upper bound.
    """
    xp = get_namespace(coil_images)
    density = xp.mean(encoding.density, axis=-1, keepdims=True)
    radius = xp.hypot(compute_axis_frequencies(density, -3), compute_axis_frequencies(density, -2))
    high_pass = radius >= _find_lower_median(radius[density > MIN_RELATIVE_DENSITY * density.max()])
    filtered = centered_ifft(centered_fft(coil_images, [-3, -2]) * high_pass, [-3, -2])
    passband_fraction = float((density * high_pass).mean())
    # With fewer samples, the window must be wider to average as many independent values.
    sigma = POWER_SIGMA_PIXELS / math.sqrt(passband_fraction)
    power = gaussian_filter(xp.square(abs(filtered)).mean(0), [sigma, sigma, 0])
    is_acquired = power >= MIN_RELATIVE_POWER * power.max()
    max_power = find_order_statistic(power[is_acquired], math.ceil(NOISE_QUANTILE * int(is_acquired.sum())))
    noise = filtered[:, is_acquired & (power <= max_power)]
    return noise @ noise.conj().T / (noise.shape[1] * passband_fraction)


def compute_noise_std(covariance: Array) -> float:
    return math.sqrt(float(covariance.diagonal().real.mean()) / 2)


def compute_whitening_matrix[A: Array](covariance: A) -> A:
    """Return the matrix (coil, coil) that decorrelates and equalizes the noise, preserving its mean variance."""
    relative = convert_to_numpy(covariance).astype(np.complex128) / max(2 * compute_noise_std(covariance) ** 2, 1e-300)
    eigenvalues, eigenvectors = np.linalg.eigh(relative)
    gains = eigenvalues.clip(min=MIN_RELATIVE_EIGENVALUE) ** -0.5
    return convert_like((eigenvectors * gains) @ eigenvectors.conj().T, covariance)


def prewhiten_coil_images[A: Array](
    coil_images: A, encoding: Encoding, noise_covariance: np.ndarray | None
) -> tuple[A, A, float]:
    """Return the prewhitened images, the matrix (coil, coil) that was applied, and the resulting noise std.

    The matrix is from a noise scan's `noise_covariance` or, without one, from `coil_images`.
    """
    if len(coil_images) == 1:
        matrix = convert_like(np.ones((1, 1)), coil_images)
    elif noise_covariance is None:
        matrix = compute_whitening_matrix(estimate_coil_covariance(coil_images, encoding))
    else:  # a noise scan gives the correlation between coils, but averaging and bandwidth change the noise's scale
        matrix = compute_whitening_matrix(convert_like(noise_covariance / np.abs(noise_covariance).max(), coil_images))
    whitened = get_namespace(coil_images).tensordot(matrix, coil_images, 1)
    return whitened, matrix, compute_noise_std(estimate_coil_covariance(whitened, encoding))
