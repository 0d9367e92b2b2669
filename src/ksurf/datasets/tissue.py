"""Tissue intensities: multi-Otsu classes and a polynomial bias field for T1w, and the mode for other contrasts."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from skimage.filters import threshold_multiotsu
from torch import Tensor

from ksurf.core.errors import KsurfError

LABEL_SIGMA_MM = 0.6  # denoises the image from which the tissue labels are computed
OUTLIER_PERCENTILE = 99.5
HISTOGRAM_BIN_COUNT = 128
BIAS_FIT_VOXEL_COUNT = 30_000
BIAS_FIT_ITERATION_COUNT = 6
WHITE_MATTER_PERCENTILES = (68, 98)
MAX_EXTRAPOLATION_STDS = 2
MODE_RANGE = (0.25, 2.5)  # relative to the median
MODE_SIGMA_BINS = 3


@dataclass(frozen=True)
class TissueIntensities:
    """The intensities of pure CSF, gray matter and white matter."""

    csf: float
    gray: float
    white: float = 1.0

    def compute_fractions(self, image: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the CSF, gray and white matter fractions, from a linear partial volume model of adjacent classes."""
        csf = ((self.gray - image) / (self.gray - self.csf)).clamp(0, 1)
        white = ((image - self.gray) / (self.white - self.gray)).clamp(0, 1)
        return csf, 1 - csf - white, white


def estimate_tissue_intensities(values: np.ndarray) -> TissueIntensities:
    """Return the medians of the three multi-Otsu classes of a brain's intensities."""
    values = np.minimum(values, np.percentile(values, OUTLIER_PERCENTILE))
    try:
        thresholds = threshold_multiotsu(values, classes=3, nbins=HISTOGRAM_BIN_COUNT)
    except ValueError as error:
        raise KsurfError("the brain has fewer than three distinct intensities. Give a scan, not a mask.") from error
    classes = np.digitize(values, thresholds)
    return TissueIntensities(*(float(np.median(values[classes == index])) for index in range(3)))


def estimate_mode(values: np.ndarray) -> float:
    """Return the peak of the smoothed histogram of the positive `values`."""
    values = values[values > 0]
    if not values.size:
        raise KsurfError("the interior of the brain mask has no signal. Check the scan and its masks.")
    lower, upper = np.median(values) * np.array(MODE_RANGE)
    counts, edges = np.histogram(values, HISTOGRAM_BIN_COUNT, (lower, upper))
    peak_index = ndimage.gaussian_filter1d(counts.astype(float), MODE_SIGMA_BINS).argmax()
    return float(edges[peak_index : peak_index + 2].mean())


def estimate_bias_field(image: np.ndarray, brain_mask: np.ndarray) -> np.ndarray:
    """Return the bias field, with a median near 1: a quadratic that is fitted to the log intensity of white matter."""
    stride = max(1, round((brain_mask.sum() / BIAS_FIT_VOXEL_COUNT) ** (1 / 3)))
    voxels = np.argwhere((brain_mask & (image > 0))[::stride, ::stride, ::stride]) * stride
    centroid = voxels.mean(0)
    position_std = voxels.std(0) + 1
    terms = np.stack(_compute_quadratic_terms(*((voxels - centroid) / position_std).T), axis=1)
    coefficients = _fit_white_matter(terms, np.log(image[tuple(voxels.T)]))
    # The field is constant far outside the brain, where the polynomial would diverge.
    coordinates = [
        np.clip((np.arange(size) - mean) / std, -MAX_EXTRAPOLATION_STDS, MAX_EXTRAPOLATION_STDS)
        for size, mean, std in zip(image.shape, centroid, position_std, strict=True)
    ]
    grid_terms = _compute_quadratic_terms(*np.ix_(*coordinates))
    log_field = sum(coefficient * term for coefficient, term in zip(coefficients, grid_terms, strict=True))
    return np.exp(log_field - np.median(terms @ coefficients), dtype=np.float32)


def _fit_white_matter(terms: np.ndarray, log_intensities: np.ndarray) -> np.ndarray:
    """Alternate between selecting the brightest tissue and fitting `terms` (voxel, term) to it by least squares."""
    coefficients = np.zeros(terms.shape[1])
    for _ in range(BIAS_FIT_ITERATION_COUNT):
        corrected = log_intensities - terms @ coefficients
        lower, upper = np.percentile(corrected, WHITE_MATTER_PERCENTILES)
        is_white_matter = (corrected >= lower) & (corrected <= upper)
        design_matrix = np.column_stack([terms[is_white_matter], np.ones(is_white_matter.sum())])
        coefficients = np.linalg.lstsq(design_matrix, log_intensities[is_white_matter])[0][:-1]
    return coefficients


def _compute_quadratic_terms(x: np.ndarray, y: np.ndarray, z: np.ndarray) -> list[np.ndarray]:
    return [x, y, x * x, y * y, x * y, z, z * z, x * z, y * z]
