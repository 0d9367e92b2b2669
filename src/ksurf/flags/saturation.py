"""Detection of saturation: an image whose intensities are clipped, or k-space that exceeded the receiver's range."""

import numpy as np

from ksurf.core.diagnostics import Diagnostic
from ksurf.core.geometry import Volume
from ksurf.flags.finding import Finding
from ksurf.scans.scan import Scan

PLATEAU_TOLERANCE = 1e-6  # relative; covers the rounding of float32
MIN_CLIPPED_VOXEL_COUNT = 20
MIN_CLIPPED_FRACTION = 0.003  # of the voxels above the mean
# Clipping accumulates the histogram's tail in its last level. Mere quantization leaves that level the least frequent.
MIN_PLATEAU_RATIO = 3.0
MIN_CLIPPED_SAMPLE_COUNT = 3  # real and imaginary parts of one slice
MAX_CLIPPED_SAMPLE_FRACTION = 0.1  # above it, k-space is flat, like that of a point

RECEIVER_SATURATION = Diagnostic(
    "saturation",
    "The strongest k-space samples are clipped, so the contrast of the whole image is wrong. "
    "Lower the receiver gain, and scan again.",
)


def detect_saturation(scan: Scan) -> Finding:
    """Test the values of `scan`, which must not have been interpolated since it was read."""
    if scan.fourier:
        return _detect_clipped_kspace(scan)
    return Finding() if scan.is_complex else _detect_clipped_image(scan.compute_zero_filled())


def _detect_clipped_image(image: Volume) -> Finding:
    data = image.data
    peak, minimum = float(data.max()), float(data.min())
    is_clipped = data >= peak - PLATEAU_TOLERANCE * (peak - minimum)
    clipped_count = np.count_nonzero(is_clipped)
    if not MIN_CLIPPED_VOXEL_COUNT <= clipped_count < data.size:
        return Finding({"saturated_fraction": 0.0})
    next_level_count = np.count_nonzero(data == data[~is_clipped].max())
    is_plateau = clipped_count > MIN_PLATEAU_RATIO * next_level_count
    fraction = is_plateau * clipped_count / np.count_nonzero(data > data.mean(dtype=float))
    measures = {"saturated_fraction": float(fraction)}
    if fraction < MIN_CLIPPED_FRACTION:
        return Finding(measures)
    message = (
        f"The image is saturated: {fraction:.1%} of the foreground is clipped at {peak:.4g}. The result is unreliable "
        "there, and its uncertainty was raised. Export the scan with its full intensity range."
    )
    return Finding(measures, Diagnostic("saturation", message), Volume(is_clipped, image.affine))


def _detect_clipped_kspace(scan: Scan) -> Finding:
    """Count the real and imaginary parts at the peak value, since a converter clips both at the same limit."""
    parts = (scan.data.real, scan.data.imag)
    limit = (1 - PLATEAU_TOLERANCE) * max(max(part.max(), -part.min()) for part in parts)
    axes = tuple(axis + 1 for axis in scan.fourier)
    clipped_counts = sum(np.count_nonzero(np.abs(part) >= limit, axis=axes) for part in parts)
    sample_count = scan.data.size / np.size(clipped_counts)
    is_clipped = MIN_CLIPPED_SAMPLE_COUNT <= np.max(clipped_counts) < MAX_CLIPPED_SAMPLE_FRACTION * sample_count
    return Finding(warning=RECEIVER_SATURATION if is_clipped else None)
