"""Detection of a scan without a brain, such as that of a phantom, from the predicted gray matter and the texture.

Neither suffices alone: the network labels some phantoms as brain, and finds little cortex in an unfamiliar contrast.
"""

import math

import numpy as np
import torch

from ksurf.core.diagnostics import Diagnostic
from ksurf.flags.finding import Finding
from ksurf.flags.planes import HEAD_THRESHOLD, extract_planes, select_slices
from ksurf.flags.scan_images import ScanImages
from ksurf.methods.tissue_map import TissueMap
from ksurf.operators.resampling import gaussian_filter, resample_volume

# The product of the gray matter ratio, 0.2 to 0.5 in a head, and the texture, 0.02 to 0.1.
MIN_BRAIN_SCORE = 0.0045
MIN_TEXTURE = 0.01  # lower values cannot be told from errors of the noise estimate
UNDERSAMPLED_TEXTURE = 0.06  # assumed, because aliasing invalidates the measurement
SLICE_COUNT = 6
BAND_SIGMAS_MM = (2.0, 4.0)
WINDOW_SIGMA_MM = 5.0
INTERIOR_THRESHOLD = 0.9
TEXTURE_PERCENTILE = 25

NO_BRAIN = Diagnostic(
    "no_brain",
    "No brain was found in the scan. The model is trained on heads, so the result for a phantom or another body part "
    "may have invented detail, and its uncertainty is not calibrated.",
)


def detect_missing_brain(tissues: TissueMap, images: ScanImages, noise_std: float) -> Finding:
    """Test for a brain. `noise_std` is in units of the intensity scale, like `images`."""
    image = images.magnitude
    slice_indices = select_slices(image.data, max_count=SLICE_COUNT)
    gray_matter = resample_volume(tissues.get_fraction("grey_matter"), image.grid, linear=True).data[..., slice_indices]
    is_foreground = image.data[..., slice_indices] > HEAD_THRESHOLD
    # The slice with the highest ratio decides, so that slices through the neck do not count against a head.
    ratio = float(np.max((gray_matter * is_foreground).sum((0, 1)) / is_foreground.sum((0, 1)).clip(1)))
    texture = UNDERSAMPLED_TEXTURE
    if not images.is_undersampled:
        texture = _measure_texture(extract_planes(image.data, slice_indices), images.pixel_mm, noise_std)
    score = ratio * max(texture, MIN_TEXTURE)
    return Finding({"brain_score": score}, NO_BRAIN if score < MIN_BRAIN_SCORE else None)


def _measure_texture(planes: torch.Tensor, pixel_mm: np.ndarray, noise_std: float) -> float:
    """Return the band-pass amplitude in excess of the noise's, in the most uniform quarter of the object's interior."""

    def blur_planes(values: torch.Tensor, sigma_mm: float) -> torch.Tensor:
        return gaussian_filter(values, (sigma_mm / pixel_mm).tolist())

    def compute_band_power(values: torch.Tensor) -> torch.Tensor:
        return (blur_planes(values, BAND_SIGMAS_MM[0]) - blur_planes(values, BAND_SIGMAS_MM[1])).square()

    is_interior = blur_planes((planes > HEAD_THRESHOLD).float(), BAND_SIGMAS_MM[1]) > INTERIOR_THRESHOLD
    if not is_interior.any():
        return 0.0
    power = blur_planes(compute_band_power(planes), WINDOW_SIGMA_MM)[is_interior].numpy()
    impulse = torch.zeros_like(planes[0])
    impulse[len(impulse) // 2, impulse.shape[1] // 2] = noise_std
    return math.sqrt(max(0, np.percentile(power, TEXTURE_PERCENTILE) - float(compute_band_power(impulse).sum())))
