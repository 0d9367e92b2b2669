"""Tissue volumes in ml, and their calibrated 90% intervals."""

from collections.abc import Mapping

from ksurf.core.provenance import VolumeEstimate
from ksurf.core.tissues import TISSUE_NAMES
from ksurf.methods.manifest import VolumeError

# The error of a volume is proportional to the volume plus this, so that small ventricles have an absolute error.
ERROR_OFFSET_ML = 10.0
DECIMALS = 1


def name_volumes(tissue_volumes_ml: list[float]) -> dict[str, float]:
    """Name the volumes of the classes of `TISSUE_NAMES` without the background, and add that of the brain."""
    volumes_ml = dict(zip(TISSUE_NAMES[1:], tissue_volumes_ml, strict=True))
    return {"brain": volumes_ml["grey_matter"] + volumes_ml["white_matter"], **volumes_ml}


def compute_relative_error(reference_ml: float, predicted_ml: float) -> float:
    return (reference_ml - predicted_ml) / (predicted_ml + ERROR_OFFSET_ML)


def estimate_volumes(volumes_ml: Mapping[str, float], errors: Mapping[str, VolumeError]) -> dict[str, VolumeEstimate]:
    """Correct the bias of the predicted `volumes_ml`, and add their intervals."""
    values = {name: max(0, ml + errors[name].bias * (ml + ERROR_OFFSET_ML)) for name, ml in volumes_ml.items()}
    values = name_volumes([round(values[name], DECIMALS) for name in TISSUE_NAMES[1:]])
    estimates = {}
    for name, value in values.items():
        half_width = errors[name].half_width * (volumes_ml[name] + ERROR_OFFSET_ML)
        limits = (value, max(0.0, value - half_width), value + half_width)
        estimates[name] = VolumeEstimate(*(round(limit, DECIMALS) for limit in limits))
    return estimates
