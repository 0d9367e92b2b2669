"""No-reference quality indicators of a result."""

import numpy as np

from ksurf.core.geometry import Volume
from ksurf.core.provenance import QualityIndicators
from ksurf.methods.tissue_map import MASK_THRESHOLD, TissueMap
from ksurf.metrics.consistency import compute_agreement
from ksurf.operators.segmentation import FOREGROUND_THRESHOLD

SUBSAMPLING_STRIDE = 3
BACKGROUND_PERCENTILE = 5
DECIMALS = 4


def compute_quality_indicators(
    enhanced: Volume,
    uncertainty: Volume,
    data_consistent_image: Volume,
    intensity_scale: float,
    tissues: TissueMap | None = None,
) -> QualityIndicators:
    """Compute the indicators in the brain that `tissues` gives or, if there is none, in the foreground."""
    window = (slice(None, None, SUBSAMPLING_STRIDE),) * 3
    subsampled = Volume(enhanced.data[window], enhanced.affine @ np.diag([*[SUBSAMPLING_STRIDE] * 3, 1]))
    volumes = (subsampled, data_consistent_image)
    if tissues is not None and (tissues.fractions[0] < MASK_THRESHOLD).any():
        masks = [tissues.compute_brain_mask(volume.grid) for volume in volumes]
    else:
        background = float(np.percentile(data_consistent_image.data[window[:2]], BACKGROUND_PERCENTILE))
        masks = [volume.data > min(0.0, background) + FOREGROUND_THRESHOLD * intensity_scale for volume in volumes]
    stds = uncertainty.data[window][masks[0]]
    agreement = compute_agreement(enhanced, data_consistent_image, masks[1])
    return QualityIndicators(
        uncertainty=round(float(np.median(stds)) / intensity_scale, DECIMALS) if stds.size else None,
        agreement=None if agreement is None else round(agreement, DECIMALS),
    )
