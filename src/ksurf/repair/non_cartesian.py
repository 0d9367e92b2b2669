"""Removal of spikes from non-Cartesian k-space, by comparison with the samples at a similar distance from DC."""

from dataclasses import replace

import numpy as np

from ksurf.repair.arrays import compute_power, normalize_peak
from ksurf.repair.spikes import LEVEL_RANK, MIN_LEVEL_RATIO, MIN_NOISE_RATIO, record_spikes
from ksurf.scans.scan import Scan

SHELL_SAMPLE_COUNT = 512


def remove_non_cartesian_spikes(scan: Scan) -> Scan:
    """Set to 0 the samples that far exceed those of their own shell and of the next inner one."""
    if scan.trajectory is None:
        return scan
    magnitude = np.sqrt(compute_power(normalize_peak(scan.data)[0]))
    samples = magnitude.reshape(-1, magnitude.shape[-1]).T  # (slice, sample)
    order = np.broadcast_to(np.argsort(np.linalg.norm(scan.trajectory, axis=-1)), samples.shape)
    is_spike = np.zeros(samples.shape, bool)
    min_magnitude = MIN_NOISE_RATIO * np.median(samples)
    rows = np.arange(len(samples))[:, None]
    for start in range(SHELL_SAMPLE_COUNT, samples.shape[1], SHELL_SAMPLE_COUNT):
        indices = order[:, start - SHELL_SAMPLE_COUNT : start + SHELL_SAMPLE_COUNT]
        values = samples[rows, indices]
        levels = np.sort(values)[:, -LEVEL_RANK, None]
        is_outlier = values > np.maximum(MIN_LEVEL_RATIO * levels, min_magnitude)
        is_spike[rows, indices[:, SHELL_SAMPLE_COUNT:]] = is_outlier[:, SHELL_SAMPLE_COUNT:]
    if not is_spike.any():
        return scan
    data = scan.data * ~is_spike.T.reshape(magnitude.shape)
    return record_spikes(replace(scan, data=data), int(np.count_nonzero(is_spike)))
