"""A log-magnitude image of a scan's k-space, in which spikes, missing lines and zero filling are visible."""

import numpy as np
from PIL import Image

from ksurf.core.geometry import get_other_axes
from ksurf.repair.arrays import (
    compute_power,
    get_kspace_plane_axes,
    normalize_peak,
    transform_to_kspace,
)
from ksurf.reporting.display import apply_window
from ksurf.scans.scan import Scan

LOG_POWER_WINDOW = (-8.0, 0.0)  # four decades of magnitude below the peak


def draw_log_kspace(scan: Scan) -> Image.Image:
    """Draw the maximum over the slices or partitions. An image and non-Cartesian data are transformed first."""
    axes = get_kspace_plane_axes(scan)
    if scan.trajectory is None:
        data, image_axes = scan.data, [axis for axis in axes if axis not in scan.fourier]
    else:
        data, image_axes = scan.compute_zero_filled().data[None], list(axes)
    power = compute_power(transform_to_kspace(normalize_peak(data)[0], image_axes)).max(get_other_axes(*axes))
    log_power = np.log10((power / power.max()).clip(10 ** LOG_POWER_WINDOW[0]))
    return Image.fromarray(apply_window(log_power.T[::-1], LOG_POWER_WINDOW))
