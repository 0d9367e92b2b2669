"""Checks on real images: low-field scans without a reference, and a stroke in three high-field contrasts."""

import argparse
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from scipy import ndimage

import ksurf
from benchmarks.common import PROFILE_64MT, compute_brain_psnr, get_intensity_scale, interpolate_cubic
from benchmarks.tables import print_header, print_row
from ksurf.core.contrasts import ContrastName
from ksurf.core.geometry import AxisTransform
from ksurf.datasets.subjects import Subject, load_subject
from ksurf.io.paths import get_stem
from ksurf.io.readers.nifti import read_volume
from ksurf.metrics.consistency import compute_agreement
from ksurf.metrics.image_quality import compute_coverage
from ksurf.operators.resampling import resample_volume
from ksurf.operators.segmentation import FOREGROUND_THRESHOLD, keep_largest_component

LESION_THRESHOLD = 1.25  # relative to the median of the brain in FLAIR
# The source image and the `contrast` of each simulation.
STROKE_CASES: dict[str, tuple[ContrastName, str]] = {
    "T1w": ("T1w", "T1w"),
    "T1w, contrast unchanged": ("T1w", "unchanged"),
    "T2w, contrast unchanged": ("T2w", "unchanged"),
    "FLAIR, contrast unchanged": ("FLAIR", "unchanged"),
}


def segment_foreground(image: np.ndarray, intensity_scale: float) -> np.ndarray:
    is_bright = image > FOREGROUND_THRESHOLD * intensity_scale
    return ndimage.binary_fill_holes(ndimage.binary_closing(is_bright, iterations=2))


def compute_sharpness(image: np.ndarray, foreground: np.ndarray, axis: int) -> float:
    """Return the mean absolute gradient along `axis`, over the standard deviation of the intensities."""
    return float(np.abs(np.gradient(image, axis=axis))[foreground].mean() / image[foreground].std())


def print_low_field_scans(paths: Sequence[Path], model: ksurf.Model) -> None:
    print_header("scan", "correlation with the scan", "through-plane sharpness, over cubic interpolation's")
    for path in paths:
        result = ksurf.enhance(ksurf.read(path), model=model)
        input_image = result.plain
        intensity_scale = get_intensity_scale(result)
        interpolated = interpolate_cubic(input_image, result.enhanced.grid)
        foreground = segment_foreground(interpolated, intensity_scale)
        ras_grid = AxisTransform.to_ras(input_image.grid).transform_grid(input_image.grid)
        slice_axis = AxisTransform.slices_last(ras_grid).order[2]
        sharpness = compute_sharpness(result.enhanced.data, foreground, slice_axis)
        agreement = compute_agreement(
            result.enhanced, input_image, segment_foreground(input_image.data, intensity_scale)
        )
        print_row(get_stem(path), agreement, sharpness / compute_sharpness(interpolated, foreground, slice_axis))


def read_normalized_brain(path: Path, subject: Subject) -> np.ndarray:
    brain_mask = subject.brain_mask.numpy()
    image = resample_volume(read_volume(path), subject.grid).data.clip(0) * brain_mask
    return image / np.median(image[brain_mask])


def print_stroke_scores(t1w_path: Path, t2w_path: Path, flair_path: Path, model: ksurf.Model) -> None:
    """Score the largest hyperintense region of the FLAIR, whose contrast is against the contralateral region."""
    subject = load_subject(t1w_path)
    brain_mask = subject.brain_mask.numpy()
    images = {
        "T1w": subject.image.float().numpy(),
        "T2w": read_normalized_brain(t2w_path, subject),
        "FLAIR": read_normalized_brain(flair_path, subject),
    }
    is_hyperintense = ndimage.gaussian_filter(images["FLAIR"], 1) > LESION_THRESHOLD
    lesion = keep_largest_component(ndimage.binary_opening(is_hyperintense, iterations=2))
    contralateral = np.roll(lesion[::-1], round(2 * subject.brain_voxel_samples[:, 0].mean()) + 1, axis=0)
    print_header("stroke", "cubic interpolation (dB)", "ksurf (dB)", "coverage", "lesion contrast", "in the result")
    for label, (image_name, contrast) in STROKE_CASES.items():
        source = replace(subject, image=torch.as_tensor(images[image_name]), contrast=image_name)
        simulation = ksurf.simulate(source, PROFILE_64MT, contrast=contrast)
        result = ksurf.enhance(simulation.image, model=model, like=subject.grid)
        reference = resample_volume(simulation.truth, subject.grid).data
        enhanced = result.enhanced.data
        interpolated = interpolate_cubic(result.plain, subject.grid)
        psnrs = [compute_brain_psnr(image, reference, brain_mask) for image in (interpolated, enhanced)]
        contrasts = [image[lesion].mean() / image[contralateral].mean() - 1 for image in (reference, enhanced)]
        coverage = compute_coverage(enhanced, result.uncertainty.data, reference, brain_mask)
        print_row(label, *psnrs, coverage, *(f"{value:+.0%}" for value in contrasts))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scans", type=Path, nargs="+", help="low-field images")
    parser.add_argument("--stroke", type=Path, nargs=3, metavar=("T1W", "T2W", "FLAIR"), help="a stroke at high field")
    parser.add_argument("--model", type=Path, help="a model directory, instead of the shipped cascade")
    arguments = parser.parse_args()
    model = ksurf.load_model(arguments.model)
    if arguments.scans:
        print_low_field_scans(arguments.scans, model)
    if arguments.stroke:
        print_stroke_scores(*arguments.stroke, model)


if __name__ == "__main__":
    main()
