"""Full-reference metrics: PSNR, SSIM, and the coverage and rank correlation of the uncertainty.

Arrays have one shape, and `brain_mask` is boolean. The peak is the reference's 99.9th percentile in the brain.
"""

import numpy as np
from scipy import stats
from skimage.metrics import structural_similarity

from ksurf.methods.reconstruction import INTERVAL_Z_SCORE

PEAK_PERCENTILE = 99.9
MIN_MSE = 1e-20  # keeps the PSNR of identical images finite
SSIM_WINDOW = 7
MAX_RANKED_VOXELS = 100_000


def compute_peak(reference: np.ndarray, brain_mask: np.ndarray) -> float:
    return float(np.percentile(reference[brain_mask], PEAK_PERCENTILE))


def fit_intensity_scale(image: np.ndarray, reference: np.ndarray, brain_mask: np.ndarray) -> float:
    """Return the least-squares factor from `image` to `reference` in the brain."""
    values = image[brain_mask].astype(float)
    return float(values @ reference[brain_mask] / (values @ values)) if values.any() else 1.0


def compute_psnr(
    image: np.ndarray,
    reference: np.ndarray,
    brain_mask: np.ndarray,
    *,
    whole_volume: bool = False,
    region: np.ndarray | None = None,
) -> float:
    """Return the PSNR in dB, in the brain, the boolean `region` or the whole volume. No intensity scale is fitted."""
    error = (image - reference) / compute_peak(reference, brain_mask)
    mse = np.mean(np.square(error if whole_volume else error[brain_mask if region is None else region]), dtype=float)
    return float(-10 * np.log10(max(mse, MIN_MSE)))


def compute_ssim(image: np.ndarray, reference: np.ndarray, brain_mask: np.ndarray) -> tuple[float, float]:
    """Return the mean 3D SSIM (uniform 7-voxel window) in the brain, and in the volume without a 3-voxel border."""
    peak = compute_peak(reference, brain_mask)
    padding = [(0, max(0, SSIM_WINDOW - size)) for size in reference.shape]
    padded = [np.pad(volume / peak, padding, "symmetric") for volume in (reference, image)]
    volume_ssim, ssim_map = structural_similarity(*padded, win_size=SSIM_WINDOW, data_range=1, full=True)
    return float(ssim_map[np.pad(brain_mask, padding)].mean(dtype=float)), float(volume_ssim)


def compute_coverage(image: np.ndarray, std: np.ndarray, reference: np.ndarray, brain_mask: np.ndarray) -> float:
    """Return the fraction of brain voxels whose 90% interval contains the reference."""
    return float(np.mean(np.abs(image[brain_mask] - reference[brain_mask]) <= INTERVAL_Z_SCORE * std[brain_mask]))


def compute_error_rank(image: np.ndarray, std: np.ndarray, reference: np.ndarray, brain_mask: np.ndarray) -> float:
    """Return Spearman's correlation of `std` with the absolute error in the brain; 0 if either is constant."""
    stride = 1 + int(brain_mask.sum()) // MAX_RANKED_VOXELS
    stds = std[brain_mask][::stride]
    errors = np.abs(image[brain_mask] - reference[brain_mask])[::stride]
    if np.ptp(stds) == 0 or np.ptp(errors) == 0:
        return 0.0
    return float(stats.spearmanr(stds, errors).statistic)


def compute_metrics(
    image: np.ndarray,
    reference: np.ndarray,
    brain_mask: np.ndarray,
    std: np.ndarray | None = None,
    *,
    fit_scale: bool = True,
    lesion_mask: np.ndarray | None = None,
) -> dict[str, float]:
    """Return every metric by its column name. MR intensity has no unit, so by default a scale is fitted first."""
    scale = fit_intensity_scale(image, reference, brain_mask) if fit_scale else 1.0
    image = image * scale
    scores = {
        "psnr": compute_psnr(image, reference, brain_mask),
        "psnr_volume": compute_psnr(image, reference, brain_mask, whole_volume=True),
    }
    scores["ssim"], scores["ssim_volume"] = compute_ssim(image, reference, brain_mask)
    if std is not None:
        scores["coverage"] = compute_coverage(image, std * abs(scale), reference, brain_mask)
        scores["error_rank"] = compute_error_rank(image, std, reference, brain_mask)
    if lesion_mask is not None and lesion_mask.any():
        scores["psnr_lesion"] = compute_psnr(image, reference, brain_mask, region=lesion_mask)
    return scores | {"scale": scale}
