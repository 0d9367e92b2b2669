"""Adaptation to a simulated scanner outside the shipped model's ranges, scored on test subjects."""

import argparse
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

import ksurf
from benchmarks.common import extract_axial_slab
from benchmarks.tables import print_header, print_row
from benchmarks.timing import time_command
from ksurf.datasets.splits import select_subjects, split_with_test
from ksurf.datasets.subjects import load_subject
from ksurf.metrics.image_quality import compute_metrics
from ksurf.simulation.scanner_profile import load_scanner

# The console stores a resolution of 2.75 mm in 1.1 mm pixels. Training had zero filling up to 1.7, and SNRs from 5.
PIXEL_MM = 1.1
ZERO_FILL = 2.5
SNR = 4.5
GRAY_WHITE_RATIO = 0.8
PROFILE = ksurf.ScannerProfile(
    pixel_mm=(PIXEL_MM, PIXEL_MM),
    spacing_mm=(6, 6),
    snr=(SNR, SNR),
    thickness_over_spacing=(0.9, 0.9),
    gray_white_ratio=(GRAY_WHITE_RATIO, GRAY_WHITE_RATIO),
    zero_fill_probability=1,
    zero_fill=(ZERO_FILL, ZERO_FILL),
)
SCAN_COUNT = 3
SLAB_MM = 42
FIRST_TEST_SEED = 100


def print_profile_estimate(estimate: ksurf.ScannerProfile) -> None:
    print_header("", "true", "estimated")
    print_row("SNR at the acquired resolution", SNR * ZERO_FILL, math.sqrt(math.prod(estimate.snr)))
    print_row("resolution (mm)", PIXEL_MM * ZERO_FILL, float(np.mean(estimate.pixel_mm)))
    print_row("gray-white ratio", GRAY_WHITE_RATIO, float(np.mean(estimate.gray_white_ratio)))


def print_model_scores(models: Mapping[str, ksurf.Model], test_paths: Sequence[Path]) -> None:
    scores = defaultdict(list)
    for seed, path in enumerate(test_paths, FIRST_TEST_SEED):
        simulation = ksurf.simulate(extract_axial_slab(load_subject(path), SLAB_MM), PROFILE, seed=seed)
        reference = simulation.truth
        brain_mask = simulation.brain.data > 0
        scan = ksurf.from_array(simulation.image.data[0], affine=simulation.image.grid.affine)
        for label, model in models.items():
            result = ksurf.enhance(scan, model=model, like=reference.grid)
            metrics = compute_metrics(result.enhanced.data, reference.data, brain_mask, result.uncertainty.data)
            scores[label].append([metrics["psnr"], metrics["ssim"], metrics["coverage"]])
    print_header("model", "PSNR (dB)", "SSIM", "coverage")
    for label, values in scores.items():
        print_row(label, *np.mean(values, axis=0).tolist())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("highfield", type=Path, help="a directory of T1-weighted subjects")
    parser.add_argument("output_directory", type=Path, help="for the scans and the adapted model; a rerun resumes")
    arguments = parser.parse_args()
    _, held_out_paths, test_paths = split_with_test(arguments.highfield)
    scan_paths = [
        ksurf.simulate(path, PROFILE, seed=seed).save(arguments.output_directory / f"scan{seed}.nii.gz")
        for seed, path in enumerate(select_subjects(held_out_paths, SCAN_COUNT))
    ]
    model_directory = arguments.output_directory / "model"
    cost = time_command("adapt", *scan_paths, "--highfield", arguments.highfield, "-o", model_directory)
    print_profile_estimate(load_scanner(model_directory / "scanner.toml"))
    print_model_scores({"shipped": ksurf.load_model(), "adapted": ksurf.load_model(model_directory)}, test_paths)
    print(f"\n`ksurf adapt` took {cost.seconds / 60:.1f} minutes and {cost.peak_gb:.1f} GB.")


if __name__ == "__main__":
    main()
