"""Fusion of simulated 64 mT sessions: registration, image quality, lesions, and the rejection of other subjects."""

import argparse
from collections import defaultdict
from collections.abc import Sequence
from copy import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from nibabel.affines import apply_affine

import ksurf
from benchmarks.common import PROFILE_64MT, add_model_options, compute_brain_psnr, iterate_subjects
from benchmarks.lesions import LESION_TYPES, sample_lesion_labels
from benchmarks.tables import print_header, print_row
from ksurf.core.enhance_options import DEFAULT_OPTIONS
from ksurf.datasets.subjects import Subject
from ksurf.enhancement.session import Candidate, fuse_reconstructions, select_scans
from ksurf.enhancement.single_scan import ReconstructedScan, prepare_scan, reconstruct_and_check
from ksurf.fusion.alignment import align_scan
from ksurf.fusion.features import Features
from ksurf.methods.reconstruction import Reconstruction
from ksurf.metrics.image_quality import compute_coverage, fit_intensity_scale
from ksurf.operators.resampling import resample_volume
from ksurf.operators.warping import warp_volumes

PLANES = ("axial", "coronal", "sagittal", "axial", "coronal", "sagittal")
FUSED_SCANS = {"axial": [0], "axial, twice": [0, 3], "axial, coronal": [0, 1], "three planes": [0, 1, 2]}
MOTION = 15
ORIGIN_OFFSET_MM = 100  # the second to fourth scan have no common origin with the first
MAX_ERROR_MM = 0.5
DISTORTION_MM = 4.0  # at 70 mm from the center
DISTORTION_RADIUS_MM = 70.0


def reconstruct_scans(scans: Sequence[ksurf.Scan], model: ksurf.Model) -> list[ReconstructedScan]:
    device = torch.device("cpu")
    return [
        reconstruct_and_check(prepare_scan(scan, DEFAULT_OPTIONS), model, device, DEFAULT_OPTIONS) for scan in scans
    ]


def shift_origin(scan: ksurf.Scan, offset_mm: np.ndarray) -> ksurf.Scan:
    affine = scan.grid.affine.copy()
    affine[:3, 3] += offset_mm
    return replace(scan, grid=replace(scan.grid, affine=affine))


def fuse_candidates(candidates: Sequence[Candidate], grid: ksurf.Grid) -> Reconstruction:
    if len(candidates) == 1:
        return candidates[0].item.reconstruction
    return fuse_reconstructions(candidates, grid)[0].reconstruction


def score_reconstruction(reconstruction: Reconstruction, simulation: ksurf.Simulation) -> list[float]:
    reference, brain_mask = simulation.truth, simulation.brain.data > 0
    image, std = (resample_volume(volume, reference.grid).data for volume in (reconstruction.image, reconstruction.std))
    scale = fit_intensity_scale(image, reference.data, brain_mask)
    coverage = compute_coverage(scale * image, scale * std, reference.data, brain_mask)
    return [compute_brain_psnr(image, reference.data, brain_mask), coverage]


def measure_distortion_errors(reference: Features, scan: Features, transform: np.ndarray) -> list[float]:
    """Distort `scan` quadratically, and return the mean error in mm without and with the distortion's correction."""

    def distort_points(points: np.ndarray) -> np.ndarray:
        x, y, z = np.moveaxis((points - scan.points.mean(0)) / DISTORTION_RADIUS_MM, -1, 0)
        return points + DISTORTION_MM * np.stack([x * z, x * x - y * y, y * z], -1)

    (data,), _ = warp_volumes(
        torch.as_tensor(scan.image.data)[None], scan.image.affine, scan.image.grid, distort_points
    )
    alignment = align_scan(reference, Features(ksurf.Volume(data.numpy(), scan.image.affine), scan.mask))
    expected = apply_affine(transform, reference.points)
    return [
        float(np.linalg.norm(distort_points(item.transform_points(reference.points)) - expected, axis=1).mean())
        for item in (replace(alignment, distortion=None), alignment)
    ]


def measure_lesion_retention(subject: Subject, model: ksurf.Model, seed: int) -> np.ndarray:
    """Return the retained contrast (lesion type, 2) for the axial scan and for three planes."""
    labels = sample_lesion_labels(subject, np.random.default_rng(seed))
    factors = torch.as_tensor(np.array([1, *(factor for _, factor in LESION_TYPES)], np.float32)[labels])
    images = []
    for image in (subject.image, subject.image * factors):
        # The mask keeps the contrast synthesis from taking a dark lesion for gray matter.
        head = replace(subject, image=image, lesion_mask=torch.as_tensor(labels > 0))
        candidates = select_scans(
            reconstruct_scans(ksurf.simulate(head, PROFILE_64MT, seed=seed, planes=PLANES[:3]).images, model)
        )
        results = [fuse_candidates(items, subject.grid).image for items in (candidates[:1], candidates)]
        images.append(np.stack([image.float(), *(resample_volume(result, subject.grid).data for result in results)]))
    sums = np.array([(images[1] - images[0])[:, labels == label].sum(1) for label in range(1, len(LESION_TYPES) + 1)])
    return sums[:, 1:] / sums[:, :1]


def print_sessions(directory: Path, model: ksurf.Model, limit: int | None) -> None:
    scores, errors_mm, distortion_errors_mm = defaultdict(list), [], []
    own_scans, foreign_scans, previous_items = [], [], []
    for seed, subject in enumerate(iterate_subjects(directory, limit)):
        simulation = ksurf.simulate(subject, PROFILE_64MT, seed=seed, planes=PLANES, motion=MOTION)
        offsets_mm = np.random.default_rng(seed).normal(0, ORIGIN_OFFSET_MM, (len(PLANES), 3))
        offsets_mm[[0, 4, 5]] = 0
        items = reconstruct_scans(list(map(shift_origin, simulation.images, offsets_mm, strict=True)), model)
        candidates = select_scans(items)
        transforms = np.array(simulation.settings["transforms"])
        transforms[:, :3, 3] += offsets_mm
        points = candidates[0].features.points
        for candidate, transform in zip(candidates[1:], transforms[1:], strict=True):
            own_scans.append((candidate.is_included, candidate.similarity))
            if candidate.is_included:
                errors = candidate.alignment.transform_points(points) - apply_affine(transform, points)
                errors_mm.append(np.linalg.norm(errors, axis=1).mean())
        distortion_errors_mm.append(
            measure_distortion_errors(candidates[0].features, candidates[1].features, transforms[1])
        )
        for name, indices in FUSED_SCANS.items():
            fused = fuse_candidates([candidates[index] for index in indices], simulation.truth.grid)
            scores[name].append(score_reconstruction(fused, simulation))
        if not seed:
            first_reference = items[0]
        else:
            foreign_scans += [
                (item.is_included, item.similarity) for item in select_scans([items[0], *previous_items])[1:]
            ]
        previous_items = items[1:3]
    if len(scores["axial"]) > 1:
        foreign_scans += [
            (item.is_included, item.similarity) for item in select_scans([first_reference, *previous_items])[1:]
        ]
    print_header("scans", "PSNR (dB)", "coverage")
    for name, values in scores.items():
        print_row(name, *np.mean(values, axis=0).tolist())
    print_header("registrations", f"within {MAX_ERROR_MM} mm", "mean error (mm)", "largest (mm)")
    print_row(len(own_scans), np.less(errors_mm, MAX_ERROR_MM).sum(), float(np.mean(errors_mm)), float(max(errors_mm)))
    print_header("distorted scans", "rigid only (mm)", "corrected (mm)")
    print_row(len(distortion_errors_mm), *np.mean(distortion_errors_mm, axis=0).tolist())
    print_header("scans of", "count", "left out", "lowest correlation", "highest")
    for name, rows in (("the same subject", own_scans), ("another subject", foreign_scans)):
        if correlations := [similarity.correlation for _, similarity in rows if similarity]:
            left_out_count = sum(not is_included for is_included, _ in rows)
            print_row(name, len(rows), left_out_count, min(correlations), max(correlations))


def print_lesions(directory: Path, model: ksurf.Model, limit: int | None) -> None:
    measure = partial(measure_lesion_retention, model=model)
    retentions = [measure(subject, seed=seed) for seed, subject in enumerate(iterate_subjects(directory, limit))]
    print_header("lesion", "axial", "three planes")
    for (diameter_mm, factor), values in zip(LESION_TYPES, np.mean(retentions, axis=0).tolist(), strict=True):
        print_row(f"{diameter_mm} mm, {'dark' if factor < 1 else 'bright'}", *values)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("subjects", type=Path, help="a directory of held-out T1-weighted subjects")
    parser.add_argument("--lesions", action="store_true", help="measure the retention of lesions instead")
    add_model_options(parser)
    arguments = parser.parse_args()
    print_tables = print_lesions if arguments.lesions else print_sessions
    print_tables(arguments.subjects, ksurf.load_model(arguments.model), arguments.limit)


if __name__ == "__main__":
    main()
