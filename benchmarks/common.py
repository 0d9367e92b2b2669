"""The simulated scanners, subjects, options and PSNR that the image quality benchmarks have in common."""

import argparse
from collections.abc import Iterator, Mapping, Sequence
from copy import replace
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from scipy import ndimage

import ksurf
from ksurf.datasets.discovery import find_subjects
from ksurf.datasets.subjects import Subject, load_subject
from ksurf.methods.normalization import estimate_intensity_scale
from ksurf.metrics.image_quality import compute_psnr, fit_intensity_scale
from ksurf.operators.segmentation import FOREGROUND_THRESHOLD, segment_interior

SLAB_OFFSET_MM = 15
MAPPING_DEGREE = 9
MIN_WHITE_MATTER_INTENSITY = 0.88
PROFILE_300MT = ksurf.ScannerProfile(
    pixel_mm=(1, 1),
    spacing_mm=(5, 5),
    snr=(60, 60),
    thickness_over_spacing=(0.8, 0.8),
    gray_white_ratio=(0.8, 0.88),
    bias_probability=0,
    bright_scalp_probability=0,
)
PROFILE_64MT = replace(
    PROFILE_300MT, pixel_mm=(1.6, 1.6), snr=(16, 16), thickness_over_spacing=(1, 1), gray_white_ratio=(0.85, 0.93)
)


@dataclass(frozen=True)
class ScanCase:
    """A scanner with options of `ksurf.simulate`. An undersampled scan is enhanced from k-space, others as an image."""

    profile: ksurf.ScannerProfile
    options: Mapping[str, Any] = field(default_factory=dict)

    def simulate_scan(self, subject: Subject, seed: int, **options: Any) -> tuple[ksurf.Simulation, ksurf.Scan]:
        simulation = ksurf.simulate(subject, self.profile, seed=seed, **self.options, **options)
        return simulation, simulation.scan if "rate" in self.options else simulation.image


STANDARD_CASES = {
    "0.3 T, Cartesian 30%": ScanCase(PROFILE_300MT, {"rate": 0.3}),
    "64 mT, image": ScanCase(PROFILE_64MT),
}


def add_model_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", type=Path, help="a model directory, instead of the shipped cascade")
    parser.add_argument("--limit", type=int, help="use only this number of subjects")


def add_fit_scale_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--fit-scale",
        action=argparse.BooleanOptionalAction,
        default=True,
        help="fit each image's intensity scale to its reference before scoring, as `ksurf evaluate` does",
    )


def compute_brain_psnr(
    image: np.ndarray, reference: np.ndarray, brain_mask: np.ndarray, *, fit_scale: bool = True
) -> float:
    scale = fit_intensity_scale(image, reference, brain_mask) if fit_scale else 1.0
    return compute_psnr(scale * image, reference, brain_mask)


def interpolate_cubic(volume: ksurf.Volume, grid: ksurf.Grid) -> np.ndarray:
    mapping = np.linalg.solve(volume.affine, grid.affine)[:3]
    return ndimage.affine_transform(volume.data, mapping, output_shape=grid.shape, order=3, mode="nearest")


def apply_best_intensity_mapping(image: np.ndarray, reference: np.ndarray, brain_mask: np.ndarray) -> np.ndarray:
    """Apply the polynomial that maps `image` to `reference` with the least squared error in the brain."""
    return np.polynomial.Polynomial.fit(image[brain_mask], reference[brain_mask], MAPPING_DEGREE)(image)


def iterate_subjects(directory: Path, limit: int | None) -> Iterator[Subject]:
    return map(load_subject, find_subjects(directory)[:limit])


def extract_axial_slab(subject: Subject, thickness_mm: int, superior_offset_mm: float = SLAB_OFFSET_MM) -> Subject:
    """Crop `subject`, which has 1 mm voxels, along z."""
    return subject.crop_around_brain((*subject.image.shape[:2], thickness_mm), superior_offset_mm)


def segment_white_matter(subject: Subject) -> np.ndarray:
    blurred = ndimage.gaussian_filter(subject.image.float().numpy(), 1)
    return subject.brain_mask.numpy() & (blurred > MIN_WHITE_MATTER_INTENSITY)


def segment_deep_head(image: np.ndarray, pixel_mm: Sequence[float]) -> np.ndarray:
    """Return the voxels of `image` (x, y, slice) that are deep inside the head, and so mostly brain."""
    threshold = FOREGROUND_THRESHOLD * estimate_intensity_scale(image, (*pixel_mm, 1))
    foreground = ndimage.gaussian_filter(image, (1, 1, 0)) > threshold
    return segment_interior(ndimage.binary_closing(foreground, np.ones((3, 3, 1)), 2), list(pixel_mm))


def get_intensity_scale(result: ksurf.Result) -> float:
    return result.provenance["output"]["brain_level"]
