"""PSNR and interval coverage on simulated scans of held-out subjects, and parallel imaging against BART.

With --patients, the rows are by real contrast, and each lesion mask is scored on its own.
"""

import argparse
import shutil
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from itertools import product
from pathlib import Path

import numpy as np

import ksurf
from benchmarks.common import (
    PROFILE_64MT,
    PROFILE_300MT,
    STANDARD_CASES,
    ScanCase,
    add_fit_scale_option,
    add_model_options,
    apply_best_intensity_mapping,
    compute_brain_psnr,
    extract_axial_slab,
    interpolate_cubic,
    iterate_subjects,
)
from benchmarks.tables import print_header, print_row
from ksurf.core.contrasts import CONTRAST_NAMES
from ksurf.datasets.discovery import find_subjects
from ksurf.datasets.subjects import Subject, load_subject
from ksurf.io.paths import get_stem
from ksurf.io.readers.bart import read_cfl
from ksurf.io.writers.bart import write_bart
from ksurf.metrics.image_quality import compute_coverage, compute_psnr, fit_intensity_scale
from ksurf.operators.resampling import resample_volume
from ksurf.scans.operations import extract_slab

SLAB_MM = 50
BART_TIMEOUT_SECONDS = 600
BART_REGULARIZERS = ("W:3:0:0.003", "W:3:0:0.01", "T:3:0:0.007")
FOUR_COIL_CASE = "0.3 T, Cartesian 30%, four coils"
LESION_COLUMNS = ("volume (ml)", "cubic with intensity mapping (dB)", "ksurf (dB)", "difference (dB)", "coverage")
CASES = {
    "0.3 T, image": ScanCase(PROFILE_300MT),
    "0.3 T, radial 20%": ScanCase(PROFILE_300MT, {"pattern": "radial", "rate": 0.2}),
    "0.3 T, Cartesian 30%": ScanCase(PROFILE_300MT, {"pattern": "cartesian", "rate": 0.3}),
    FOUR_COIL_CASE: ScanCase(PROFILE_300MT, {"pattern": "cartesian", "rate": 0.3, "coils": 4}),
    "64 mT, image": ScanCase(PROFILE_64MT),
    "64 mT, image, T2w": ScanCase(PROFILE_64MT, {"contrast": "T2w"}),
    "64 mT, image, FLAIR": ScanCase(PROFILE_64MT, {"contrast": "FLAIR"}),
}


def extract_even_slab(subject: Subject) -> Subject:
    """Crop to a slab with an even matrix, because `bart pics` shifts an image along an axis of odd size."""
    size_x, size_y, size_z = subject.image.shape
    start = int(np.median(subject.brain_voxel_samples[:, 2])) - SLAB_MM // 4
    return subject.crop_or_pad((0, 0, start), (size_x // 2 * 2, size_y // 2 * 2, min(SLAB_MM, size_z - start)))


def reconstruct_with_bart(scan: ksurf.Scan, regularizer: str) -> ksurf.Volume:
    """Run ESPIRiT and compressed sensing on each slice."""
    slices = []
    with tempfile.TemporaryDirectory() as directory:
        for index in range(scan.grid.shape[2]):
            write_bart(extract_slab(scan, slice(index, index + 1)), Path(directory, "kspace.cfl"))
            for step in ("ecalib -m 1 kspace maps", f"pics -S -i 50 -R {regularizer} kspace maps image"):
                command = ["bart", *step.split()]
                subprocess.run(command, cwd=directory, check=True, capture_output=True, timeout=BART_TIMEOUT_SECONDS)
            slices.append(np.abs(read_cfl(Path(directory, "image.cfl")).squeeze()))
    return ksurf.Volume(np.stack(slices, axis=-1), scan.grid.affine)


def compute_mapped_psnr(volume: ksurf.Volume, simulation: ksurf.Simulation) -> float:
    """Score a method that does not restore contrast, after a polynomial intensity mapping to the reference."""
    reference = simulation.truth.data
    brain_mask = simulation.brain.data > 0
    image = resample_volume(volume, simulation.truth.grid).data
    mapped = apply_best_intensity_mapping(image, reference, brain_mask)
    return compute_brain_psnr(mapped, reference, brain_mask, fit_scale=False)  # the mapping includes a scale


def score_result(result: ksurf.Result, simulation: ksurf.Simulation, *, fit_scale: bool) -> dict[str, float]:
    """Return the scores by column title."""
    reference = simulation.truth.data
    brain_mask = simulation.brain.data > 0
    interpolated = resample_volume(result.plain, simulation.truth.grid).data
    scale = fit_intensity_scale(result.enhanced.data, reference, brain_mask) if fit_scale else 1.0
    enhanced = scale * result.enhanced.data
    return {
        "interpolated (dB)": compute_brain_psnr(interpolated, reference, brain_mask, fit_scale=fit_scale),
        "with intensity mapping (dB)": compute_mapped_psnr(result.plain, simulation),
        "ksurf (dB)": compute_brain_psnr(enhanced, reference, brain_mask, fit_scale=False),
        "coverage": compute_coverage(enhanced, scale * result.uncertainty.data, reference, brain_mask),
    }


def extract_lesion_slab(subject: Subject, thickness_mm: int) -> Subject:
    """Crop to the axial slab around the plane with the most lesion voxels or, without any, the standard slab."""
    if subject.lesion_mask is None or not subject.lesion_mask.any():
        return extract_axial_slab(subject, thickness_mm)
    start = int(subject.lesion_mask.sum((0, 1)).argmax()) - thickness_mm // 2
    return subject.crop_or_pad((0, 0, start), (*subject.image.shape[:2], thickness_mm))


def score_lesions(result: ksurf.Result, simulation: ksurf.Simulation, *, fit_scale: bool) -> list[float]:
    """Return the values of `LESION_COLUMNS`. The intensity mapping and the scale are fitted in the whole brain."""
    reference = simulation.truth.data
    brain_mask = simulation.brain.data > 0
    lesion_mask = simulation.lesions.data > 0.5
    mapped = apply_best_intensity_mapping(interpolate_cubic(result.plain, simulation.truth.grid), reference, brain_mask)
    scale = fit_intensity_scale(result.enhanced.data, reference, brain_mask) if fit_scale else 1.0
    enhanced = scale * result.enhanced.data
    cubic_psnr, psnr = (compute_psnr(image, reference, brain_mask, region=lesion_mask) for image in (mapped, enhanced))
    coverage = compute_coverage(enhanced, scale * result.uncertainty.data, reference, lesion_mask)
    return [float(lesion_mask.sum()) / 1000, cubic_psnr, psnr, psnr - cubic_psnr, coverage]


def print_patient_scores(paths: Sequence[Path], model: ksurf.Model, slab_mm: int | None, *, fit_scale: bool) -> None:
    """Print the mean scores of each contrast, and the scores inside the lesion mask of each file that has one."""
    scores = defaultdict(list)
    lesion_rows = []
    for seed, path in enumerate(paths):
        subject = load_subject(path)
        if slab_mm:
            subject = extract_lesion_slab(subject, slab_mm)
        for case_name, case in STANDARD_CASES.items():
            simulation, scan = case.simulate_scan(subject, seed)
            result = ksurf.enhance(scan, model=model, like=simulation.truth.grid)
            row = score_result(result, simulation, fit_scale=fit_scale)
            scores[subject.contrast, case_name].append(list(row.values()))
            if simulation.lesions.data.any():
                lesion_rows.append([get_stem(path), case_name, *score_lesions(result, simulation, fit_scale=fit_scale)])
    print_header("contrast", "scan", "subjects", *row)
    for key in product(CONTRAST_NAMES, STANDARD_CASES):
        if key in scores:
            print_row(*key, len(scores[key]), *np.mean(scores[key], axis=0).tolist())
    if lesion_rows:
        print_header("inside the lesion mask", "scan", *LESION_COLUMNS)
    for lesion_row in lesion_rows:
        print_row(*lesion_row)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("subjects", type=Path, help="a directory of held-out subjects")
    parser.add_argument("--patients", action="store_true", help="score real T1w, T2w and FLAIR, and the lesion masks")
    parser.add_argument(
        "--slab-mm", type=int, help="with --patients, score only a slab through the largest lesion area"
    )
    parser.add_argument("--bart-limit", type=int, default=3, help="the number of subjects for BART, if it is installed")
    add_model_options(parser)
    add_fit_scale_option(parser)
    arguments = parser.parse_args()
    model = ksurf.load_model(arguments.model)
    if arguments.patients:
        paths = find_subjects(arguments.subjects, all_contrasts=True)[: arguments.limit]
        print_patient_scores(paths, model, arguments.slab_mm, fit_scale=arguments.fit_scale)
        return
    scores = defaultdict(list)
    bart_scores = []
    for seed, subject in enumerate(iterate_subjects(arguments.subjects, arguments.limit)):
        slab = extract_even_slab(subject)
        for case_name, case in CASES.items():
            simulation, scan = case.simulate_scan(slab, seed)
            result = ksurf.enhance(scan, model=model, like=simulation.truth.grid)
            row = score_result(result, simulation, fit_scale=arguments.fit_scale)
            scores[case_name].append(list(row.values()))
            if case_name == FOUR_COIL_CASE and seed < arguments.bart_limit and shutil.which("bart"):
                volumes = [reconstruct_with_bart(scan, regularizer) for regularizer in BART_REGULARIZERS]
                bart_scores.append([row["ksurf (dB)"], *(compute_mapped_psnr(each, simulation) for each in volumes)])
    print_header("scan", *row)
    for case_name, values in scores.items():
        print_row(case_name, *np.mean(values, axis=0).tolist())
    if bart_scores:
        print_header("four coils, Cartesian 30%", "ksurf (dB)", *(f"BART `{name}`" for name in BART_REGULARIZERS))
        print_row(f"{len(bart_scores)} subjects", *np.mean(bart_scores, axis=0).tolist())


if __name__ == "__main__":
    main()
