"""Detection and removal of spikes: isolated k-space samples that a discharge corrupted.

In outer k-space a spike exceeds its neighbors. Near the echo peak it need not, but its plane wave extends into the air
around the head, so it shows as a large leave-one-out residual of a prediction from the image's finite support.
"""

from dataclasses import dataclass, replace
from itertools import product
from types import EllipsisType

import numpy as np

from ksurf.core.diagnostics import Repair
from ksurf.core.geometry import get_other_axes
from ksurf.repair.arrays import (
    TINY,
    blur_periodic,
    compute_frequency_grid,
    compute_power,
    dilate_mask,
    normalize_peak,
    transform_to_image,
    transform_to_kspace,
)
from ksurf.repair.records import record_repair
from ksurf.scans.scan import Scan

# The local level is the third largest magnitude in a neighborhood, which tolerates bursts of three samples.
LEVEL_RANK = 3
NEIGHBORHOOD_RADII = {2: 4, 3: 2}  # in samples, by the number of k-space axes
MIN_LEVEL_RATIO = 4.0
MIN_NOISE_RATIO = 8.0  # to the median magnitude
MIN_CONJUGATE_RATIO = 2.0  # a periodic object has equal peaks at k and -k
MAX_CANDIDATES = 20_000

CENTER_SIZES = {2: 48, 3: 24}  # of the region in which samples are predicted, by the number of k-space axes
CENTER_MARGIN = 1 / 6  # of that size; predictions at the region's border lack neighbors
PREDICTION_RADIUS = 2  # in samples; all within it must be acquired
MIN_CENTRAL_AMPLITUDE = 0.04  # relative to the echo peak
MIN_RESIDUAL_RATIO = 5.0
MAX_CENTRAL_SPIKES = 7  # in each slice
WEIGHT_FLOOR = 2e-3  # relative to the mean image power
SELECTION_ITERATIONS = 2
FIT_ITERATIONS = 4
MIN_AIR_FRACTION = 0.15  # of the field of view; with less, nothing constrains a prediction
MAX_AIR_POWER = 0.05  # relative to the mean image power
MIN_PREDICTION_RATIO = 3.0  # to its error; a less accurate prediction is left to the reconstruction method


@dataclass(frozen=True, eq=False)
class DespikedKspace:
    """k-space (coil, x, y, z) and its mask, from which `spike_count` spikes were removed or replaced."""

    data: np.ndarray
    mask: np.ndarray
    spike_count: int = 0


def remove_spikes(scan: Scan) -> Scan:
    if scan.mask is None:
        return scan
    despiked = despike_kspace(scan.data, scan.mask, scan.fourier)
    if not despiked.spike_count:
        return scan
    return record_spikes(replace(scan, data=despiked.data, mask=despiked.mask), despiked.spike_count)


def record_spikes(scan: Scan, spike_count: int) -> Scan:
    subject = "1 k-space sample was" if spike_count == 1 else f"{spike_count:,} k-space samples were"
    message = f"{subject} corrupted by spikes, and replaced by estimates."
    return record_repair(scan, Repair("spikes_removed", message, {"sample_count": spike_count}))


def despike_kspace(data: np.ndarray, mask: np.ndarray, fourier: tuple[int, ...]) -> DespikedKspace:
    """Mark spikes as missing, except near the echo peak, where a missing sample would change the image's contrast."""
    axes = tuple(axis for axis in fourier if mask.shape[axis] > 1)
    if len(axes) not in CENTER_SIZES or not data.any():
        return DespikedKspace(data, mask)
    normalized, peak = normalize_peak(data)
    magnitude = np.sqrt(compute_power(normalized))
    echo_index = _find_echo_index(magnitude, axes)
    is_spike = _find_outliers(magnitude, mask, axes, echo_index)

    window: tuple[EllipsisType | np.ndarray, ...] = (..., *_get_center_window(mask.shape, axes, echo_index))
    center = normalized[window] * ~is_spike[window]
    is_central_spike = is_spike[window]
    is_predicted = np.zeros_like(is_central_spike)
    min_amplitude = MIN_CENTRAL_AMPLITUDE * np.sqrt(compute_power(center).max())
    is_eligible = ~dilate_mask(~mask[window], axes, PREDICTION_RADIUS) & _create_inner_mask(center.shape[1:], axes)
    for index in np.ndindex(*(1 if axis in axes else size for axis, size in enumerate(mask.shape))):
        slices = [slice(None) if axis in axes else slice(start, start + 1) for axis, start in enumerate(index)]
        plane: tuple[EllipsisType | slice, ...] = (..., *slices)
        center[plane], is_central_spike[plane], is_predicted[plane] = _predict_central_spikes(
            center[plane], is_central_spike[plane], is_eligible[plane], axes, min_amplitude
        )
    is_spike[window] = is_central_spike
    if not is_spike.any():
        return DespikedKspace(data, mask)
    mask = mask & ~is_spike
    data = data * mask
    data[window] = np.where(is_predicted, center * peak, data[window])
    mask[window] |= is_predicted
    return DespikedKspace(data, mask, int(np.count_nonzero(is_spike)))


def _find_echo_index(magnitude: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
    """Return the index (3,) of the echo peak: the largest sample near the largest cluster of high magnitudes."""
    mean = np.sqrt(magnitude).mean(get_other_axes(*axes), keepdims=True)
    cluster_index = np.array(np.unravel_index(blur_periodic(mean, axes, 4).argmax(), mean.shape))
    indices = (cluster_index + _list_offsets(axes, 1)) % mean.shape
    return indices[(mean * blur_periodic(mean, axes))[tuple(indices.T)].argmax()]


def _list_offsets(axes: tuple[int, ...], radius: int) -> np.ndarray:
    return np.array(list(product(*(range(-radius, radius + 1) if axis in axes else [0] for axis in range(3)))))


def _gather_neighbors(array: np.ndarray, indices: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Return the values (index, offset) of `array` around `indices` (index, 3), with periodic boundaries."""
    return array[tuple(np.moveaxis((indices[:, None] + offsets) % array.shape, -1, 0))]


def _compute_local_levels(magnitude: np.ndarray, indices: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
    offsets = _list_offsets(axes, NEIGHBORHOOD_RADII[len(axes)])
    offsets = np.unique(offsets % magnitude.shape, axis=0)[1:]  # the first is the sample itself
    return np.sort(_gather_neighbors(magnitude, indices, offsets))[:, -min(LEVEL_RANK, len(offsets))]


def _find_outliers(
    magnitude: np.ndarray, mask: np.ndarray, axes: tuple[int, ...], echo_index: np.ndarray
) -> np.ndarray:
    """Return a mask of the samples that far exceed the noise, their neighbors and their conjugate partner."""
    indices = np.argwhere(magnitude > MIN_NOISE_RATIO * np.median(magnitude[mask]))
    values = magnitude[tuple(indices.T)]
    strongest = np.argsort(values)[-MAX_CANDIDATES:]
    indices, values = indices[strongest], values[strongest]
    is_fourier = np.isin(range(3), axes)
    conjugates = np.where(is_fourier, 2 * echo_index - indices, indices)
    is_outlier = values > MIN_LEVEL_RATIO * _compute_local_levels(magnitude, indices, axes)
    conjugate_levels = _gather_neighbors(magnitude, conjugates[is_outlier], _list_offsets(axes, 1)).max(1)
    is_spike = np.zeros(mask.shape, bool)
    is_spike[tuple(indices[is_outlier].T)] = values[is_outlier] > MIN_CONJUGATE_RATIO * conjugate_levels
    return is_spike


def _contains_air(kspace: np.ndarray, axes: tuple[int, ...]) -> bool:
    power = blur_periodic(compute_power(transform_to_image(kspace, axes)), axes)
    return bool(np.quantile(power, MIN_AIR_FRACTION) < MAX_AIR_POWER * power.mean())


def _get_center_window(shape: tuple[int, ...], axes: tuple[int, ...], echo_index: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the open-mesh index of the region whose center is the echo peak."""
    ranges = [np.arange(size) for size in shape]
    for axis in axes:
        size = min(shape[axis], CENTER_SIZES[len(axes)])
        ranges[axis] = (echo_index[axis] + np.arange(size) - size // 2) % shape[axis]
    return np.ix_(*ranges)


def _create_inner_mask(shape: tuple[int, ...], axes: tuple[int, ...]) -> np.ndarray:
    """Return a mask without the margin, and without the echo peak, which no prediction can tell from a spike."""
    is_inner = np.ones(shape, bool)
    is_peak = np.ones(shape, bool)
    for axis in axes:
        distance = np.abs(compute_frequency_grid(shape, axis))
        is_inner &= distance <= 0.5 - CENTER_MARGIN
        is_peak &= distance * shape[axis] < 1.5
    return is_inner & ~is_peak


def _predict_central_spikes(
    kspace: np.ndarray, is_outlier: np.ndarray, is_eligible: np.ndarray, axes: tuple[int, ...], min_amplitude: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Find further spikes in one slice or slab, by forward selection and then backward elimination.

    Returns the predicted k-space, a mask of all spikes, and a mask of those that are predicted accurately.
    """
    is_spike = is_outlier.copy()
    predicted = kspace
    for _ in range(MAX_CENTRAL_SPIKES):
        predicted, residual, _ = _predict_samples(predicted, is_spike, axes, SELECTION_ITERATIONS)
        scores = residual * (is_eligible & ~is_spike)
        if scores.max() < min_amplitude / 2:  # a spike biases the weights, and so its own residual
            break
        is_spike.flat[scores.argmax()] = True
    while is_spike.any():
        predicted, residual, gains = _predict_samples(
            np.where(is_spike, predicted, kspace), is_spike, axes, FIT_ITERATIONS
        )
        if not _contains_air(predicted, axes):
            break
        errors = gains * _compute_local_levels(residual, np.argwhere(is_spike), axes)
        amplitudes = np.sqrt(compute_power((predicted - kspace)[:, is_spike]))
        is_significant = is_outlier[is_spike] | (amplitudes > np.maximum(min_amplitude, MIN_RESIDUAL_RATIO * errors))
        if is_significant.all():
            is_accurate = is_spike & is_eligible
            is_accurate[is_spike] &= np.sqrt(compute_power(predicted[:, is_spike])) > MIN_PREDICTION_RATIO * errors
            return predicted, is_spike, is_accurate
        is_spike[is_spike] = is_significant
    return kspace, is_outlier, np.zeros_like(is_outlier)


def _predict_samples(
    kspace: np.ndarray, is_unknown: np.ndarray, axes: tuple[int, ...], iteration_count: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Choose the unknown samples that make the image's dark regions darkest, by reweighted least squares.

    Returns the completed k-space, the magnitude of each sample's leave-one-out residual, and for each unknown sample
    the factor by which the other unknown samples amplify its error.
    """
    kspace = kspace.copy()
    indices = np.argwhere(is_unknown)
    origin = np.array(is_unknown.shape) // 2
    lags = tuple(np.moveaxis((indices[:, None] - indices + origin) % is_unknown.shape, -1, 0))
    covariance = np.eye(len(indices))
    for iteration in range(iteration_count + 1):
        image = transform_to_image(kspace, axes)
        power = blur_periodic(compute_power(image), axes)
        weights = 1 / (power / (power.mean() + TINY) + WEIGHT_FLOOR)
        weights /= weights.mean()
        residual = transform_to_kspace(weights * image, axes)
        if not len(indices) or iteration == iteration_count:
            break
        covariance = np.linalg.inv(transform_to_kspace(weights, axes)[lags] / np.sqrt(weights.size))
        kspace[:, is_unknown] -= residual[:, is_unknown] @ covariance.T
    return kspace, np.sqrt(compute_power(residual)), np.sqrt(np.abs(covariance.diagonal()))
