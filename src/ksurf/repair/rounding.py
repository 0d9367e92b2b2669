"""Detection of unacquired k-space samples that hold rounding error instead of 0, as after an FFT and its inverse."""

from dataclasses import replace

import numpy as np

from ksurf.core.diagnostics import Repair
from ksurf.repair.arrays import compute_power, normalize_peak
from ksurf.repair.records import record_repair
from ksurf.scans.scan import Scan

MAX_RELATIVE_ERROR = 1e-5  # of the RMS of k-space; a float32 FFT leaves about 2e-7
GAP_FACTOR = 10
# Noise has 99 times more samples in the decade above any small threshold than below the threshold.
MAX_GAP_FRACTION = 0.02
MIN_SAMPLE_COUNT = 16


def mask_rounding_errors(scan: Scan) -> Scan:
    """Mark as missing the samples that lie orders of magnitude below all others."""
    if scan.mask is None:
        return scan
    power = compute_power(normalize_peak(scan.data)[0])
    threshold = MAX_RELATIVE_ERROR**2 * power.mean(where=scan.mask, dtype=float)
    is_negligible = scan.mask & (power < threshold)
    sample_count = int(np.count_nonzero(is_negligible))
    if sample_count < MIN_SAMPLE_COUNT or not scan.data[:, is_negligible].any():
        return scan
    gap_count = np.count_nonzero(scan.mask & (power < GAP_FACTOR**2 * threshold)) - sample_count
    if gap_count > MAX_GAP_FRACTION * sample_count:
        return scan
    mask = scan.mask & ~is_negligible
    message = f"{sample_count:,} k-space samples hold only rounding error, and were marked as not acquired."
    repair = Repair("rounding_errors_masked", message, {"sample_count": sample_count})
    return record_repair(replace(scan, data=scan.data * mask, mask=mask), repair)
