"""Coordinate search for the regularization weights of LRTV (low rank and total variation)."""

from collections.abc import Sequence
from functools import cache

import numpy as np
import torch

from ksurf.datasets.subjects import Subject
from ksurf.methods.manifest import Manifest
from ksurf.methods.model_io import Model
from ksurf.methods.registry import LrtvConfig, reconstruct_scan
from ksurf.metrics.image_quality import compute_psnr, fit_intensity_scale
from ksurf.operators.resampling import resample_volume
from ksurf.training.calibration_samples import CalibrationSample, simulate_calibration_samples
from ksurf.training.cascade.config import DataConfig
from ksurf.training.patch_based.data import PAPER_SCANNERS

CANDIDATE_WEIGHTS = (0.0, 0.0001, 0.0003, 0.001, 0.003, 0.01, 0.03)
MAX_SUBJECT_COUNT = 4


def tune_lrtv(subjects: Sequence[Subject], voxel_mm: float, device: torch.device) -> Model:
    """Maximize the PSNR on fully sampled in-distribution slabs, over the TV weight and then over the rank weight."""
    config = DataConfig(scanners=PAPER_SCANNERS, contrasts={"T1w": 1.0}, kspace_probability=0, calibration_scan_count=1)
    all_samples = simulate_calibration_samples(subjects[:MAX_SUBJECT_COUNT], config)
    samples = {sample.spec.subject_index: sample for sample in all_samples}.values()  # one image of each subject

    def create_model(tv_weight: float, rank_weight: float) -> Model:
        return Model(Manifest(method="lrtv", network=LrtvConfig(voxel_mm, tv_weight, rank_weight)), [])

    @cache
    def compute_mean_psnr(tv_weight: float, rank_weight: float) -> float:
        model = create_model(tv_weight, rank_weight)
        return float(np.mean([_score_sample(model, sample, device) for sample in samples]))

    tv_weight = max(CANDIDATE_WEIGHTS, key=lambda weight: compute_mean_psnr(weight, 0.0))
    rank_weight = max(CANDIDATE_WEIGHTS, key=lambda weight: compute_mean_psnr(tv_weight, weight))
    return create_model(tv_weight, rank_weight)


def _score_sample(model: Model, sample: CalibrationSample, device: torch.device) -> float:
    reference = sample.reference
    image = resample_volume(reconstruct_scan(sample.scan, model, device).image, reference.grid).data
    scale = fit_intensity_scale(image, reference.data, sample.brain_mask)
    return compute_psnr(image * scale, reference.data, sample.brain_mask)
