"""The tissue volumes of a high-field T1w subject, model-labelled from its intensities like the training labels."""

import torch

from ksurf.datasets.subjects import Subject
from ksurf.datasets.tissue import LABEL_SIGMA_MM
from ksurf.datasets.ventricles import segment_lateral_ventricles
from ksurf.operators.resampling import gaussian_filter


def measure_reference_volumes(subject: Subject) -> list[float]:
    """Return the volumes in ml of the classes of `TISSUE_NAMES` without the background."""
    voxel_mm = float(subject.grid.voxel_mm[0])
    denoised = gaussian_filter(subject.image.float(), [LABEL_SIGMA_MM / voxel_mm] * 3)[subject.brain_mask]
    csf, gray, white = subject.tissue_intensities.compute_fractions(denoised)
    is_ventricle = segment_lateral_ventricles(subject)[subject.brain_mask]
    fractions = (csf[~is_ventricle], gray, white, csf[is_ventricle])
    return [float(values.sum(dtype=torch.float64)) * voxel_mm**3 / 1000 for values in fractions]
