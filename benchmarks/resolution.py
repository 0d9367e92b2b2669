"""The accuracy of the resolution estimate on resampled and zero-filled scans, and its false positive rate."""

import argparse
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from scipy import ndimage

import ksurf
from benchmarks.common import PROFILE_64MT, PROFILE_300MT, iterate_subjects
from benchmarks.resampled import mask_image, resample_image, zero_fill_image
from benchmarks.tables import print_header, print_row
from ksurf.core.geometry import Volume
from ksurf.enhancement.inputs import load_scan
from ksurf.repair.resolution.restoration import restore_resolution

ROTATION_DEGREES = (14, -10, 10)  # a rotation vector of 20 degrees
EDGE_MARGIN_MM = 8  # next to masked voxels and the edge of the field of view, which is not scored
MASK_RADII_MM = (60, 75, 45)
EXPORTS: dict[str, Callable[[Volume], Volume]] = {
    "linear": partial(resample_image, order=1),
    "cubic": partial(resample_image, order=3),
    "nearest neighbor": partial(resample_image, order=0),
    "linear, rotated": partial(resample_image, order=1, rotation_degrees=ROTATION_DEGREES),
    "cubic, rotated": partial(resample_image, order=3, rotation_degrees=ROTATION_DEGREES),
    "linear, rotated, masked": lambda volume: mask_image(resample_image(volume, 1, ROTATION_DEGREES), MASK_RADII_MM),
    "zero-filled 2 x": partial(zero_fill_image, factor=2),
    "filtered, zero-filled 1.5 x": partial(zero_fill_image, factor=1.5, has_filter=True),
}


def time_restoration(volume: Volume) -> tuple[ksurf.Scan, float]:
    scan = load_scan(volume)
    start = time.process_time()
    return restore_resolution(scan), time.process_time() - start


def compute_relative_error(actual: Volume, expected: Volume) -> float:
    """Return the relative L2 error in the interior of the foreground of `actual`, against a spline of `expected`."""
    mapping = np.linalg.solve(expected.affine, actual.affine)
    reference = ndimage.affine_transform(expected.data, mapping, output_shape=actual.shape, mode="nearest")
    window = 2 * np.ceil(EDGE_MARGIN_MM / actual.grid.voxel_mm).astype(int) + 1
    is_interior = ndimage.minimum_filter(actual.data > 0, window, mode="constant")
    is_scored = is_interior & (reference > expected.data.mean() / 2)
    return float(np.linalg.norm((actual.data - reference)[is_scored]) / np.linalg.norm(reference[is_scored]))


def measure_export(original: Volume, exported: Volume) -> tuple[float, float, float, float]:
    """Return the errors in spacing (%), slice direction (degrees) and samples (%), and the CPU time in seconds."""
    restored, seconds = time_restoration(exported)
    spacing_error = np.abs(restored.grid.voxel_mm / original.grid.voxel_mm - 1).max()
    cosine = abs(restored.grid.directions[:, 2] @ original.grid.directions[:, 2])
    sample_error = compute_relative_error(restored.compute_zero_filled(), original)
    return 100 * spacing_error, np.degrees(np.arccos(min(cosine, 1))), 100 * sample_error, seconds


def report_accuracy(originals: list[Volume]) -> None:
    print_header("export", "scans", "spacing error (%)", "direction error (°)", "sample error (%)", "CPU time (s)")
    for name, export in EXPORTS.items():
        errors = [measure_export(original, export(original)) for original in originals]
        print_row(name, len(originals), *np.max(errors, axis=0).tolist())


def report_results(originals: list[Volume]) -> None:
    """Compare the enhanced exports with the enhanced originals."""
    model = ksurf.load_model()
    print_header("export", "scan", "difference (%)", "SNR ratio", "CPU time ratio")
    ksurf.enhance(originals[0], model=model)  # warms the caches
    for index, original in enumerate(originals):
        expected, expected_seconds = time_enhancement(original, model)
        for name in ("linear", "cubic", "linear, rotated", "cubic, rotated"):
            result, seconds = time_enhancement(EXPORTS[name](original), model)
            difference = 100 * compute_relative_error(result.enhanced, expected.enhanced)
            snr_ratio = result.metadata.input.snr / expected.metadata.input.snr
            print_row(name, index + 1, difference, snr_ratio, seconds / expected_seconds)


def time_enhancement(volume: Volume, model: ksurf.Model) -> tuple[ksurf.Result, float]:
    start = time.process_time()
    return ksurf.enhance(volume, model=model), time.process_time() - start


def report_false_positives(groups: dict[str, list[Volume]]) -> None:
    print_header("scans on their own grid", "scans", "moved to another grid", "median CPU time (s)")
    for name, volumes in groups.items():
        scans, seconds = zip(*map(time_restoration, volumes), strict=True)
        print_row(name, len(scans), sum(bool(scan.source.repairs) for scan in scans), float(np.median(seconds)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scans", type=Path, nargs="+", help="real low-field images on their acquired grid")
    parser.add_argument("--subjects", type=Path, help="a directory of 1 mm subjects, for the false positive rate")
    parser.add_argument("--limit", type=int, help="use only this number of subjects")
    parser.add_argument("--enhance", action="store_true", help="compare the network's results instead")
    arguments = parser.parse_args()
    originals = [ksurf.read(path).compute_zero_filled() for path in arguments.scans]
    if arguments.enhance:
        report_results(originals)
        return
    report_accuracy(originals)
    groups = {"real low-field": originals}
    for seed, subject in enumerate(iterate_subjects(arguments.subjects, arguments.limit) if arguments.subjects else ()):
        groups.setdefault("high-field, 1 mm", []).append(Volume(subject.image.float().numpy(), subject.grid.affine))
        for name, profile in (("simulated 64 mT", PROFILE_64MT), ("simulated 0.3 T", PROFILE_300MT)):
            groups.setdefault(name, []).append(ksurf.simulate(subject, profile, seed=seed).image.compute_zero_filled())
    report_false_positives(groups)


if __name__ == "__main__":
    main()
