"""The repairs: error on real k-space, detection rates on simulated scans, and time on sound images."""

import argparse
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import get_args

import numpy as np

import ksurf
from benchmarks.common import add_model_options, extract_axial_slab, iterate_subjects
from benchmarks.defects import add_drift, add_spikes, add_tone, create_noisy_repeats
from benchmarks.tables import print_header, print_row
from ksurf.core.geometry import get_other_axes
from ksurf.io.paths import get_stem
from ksurf.operators.masks import Pattern
from ksurf.repair.arrays import shift_kspace, transform_to_image, transform_to_kspace
from ksurf.repair.domain import DomainMismatchError
from ksurf.repair.intensity import correct_intensities
from ksurf.repair.pipeline import repair_scan

PIXEL_FOV_MM = 250
SLICE_MM = 5
RAYLEIGH_MEDIAN = 1.177  # of the magnitude of complex noise with unit std
SLAB_MM = 50
SCANNERS = ("64mT", "50mT", "0.3T", "wide")
CONTRASTS = ("T1w", "T2w", "FLAIR")
TIMING_RUNS = 7

type Defect = Callable[[np.ndarray, float, np.random.Generator], np.ndarray]

# Each maps k-space (x, y, z) and its noise std to corrupted k-space, possibly with a last axis of repeats.
KSPACE_DEFECTS: dict[str, Defect] = {
    "1-5 spikes": lambda kspace, _, rng: add_spikes(kspace, rng.integers(1, 6), rng),
    "5 spikes within 12 samples of DC": lambda kspace, _, rng: add_spikes(kspace, 5, rng, max_distance=12),
    "3 repeats that drift in phase": lambda kspace, noise_std, rng: add_drift(
        create_noisy_repeats(kspace, 3, 3**0.5 * noise_std, rng), 0, rng
    ),
    "3 repeats that drift and shift by up to 2 pixels": lambda kspace, noise_std, rng: add_drift(
        create_noisy_repeats(kspace, 3, 3**0.5 * noise_std, rng), 2, rng
    ),
    "a tone of 1-10 times the noise": lambda kspace, noise_std, rng: add_tone(
        kspace, noise_std * 10 ** rng.random(), len(kspace) * rng.uniform(-0.3, 0.3), rng
    ),
}


def create_scan(kspace: np.ndarray) -> ksurf.Scan:
    axes = "x,y,z" if kspace.ndim == 3 else "x,y,z,repeat"
    fov_mm = (PIXEL_FOV_MM, PIXEL_FOV_MM, SLICE_MM * kspace.shape[2])
    return ksurf.from_array(kspace, axes=axes, fourier="xy", fov=fov_mm)


def print_real_errors(paths: Sequence[Path], model: ksurf.Model | None, trial_count: int) -> None:
    """Compare the results of corrupted and of clean k-space. Without `model`, compare the zero-filled images."""

    def reconstruct_image(kspace: np.ndarray, *, repair: bool) -> np.ndarray:
        scan = create_scan(kspace)
        if model is not None:
            return ksurf.enhance(scan, model=model, repair=repair).enhanced.data
        return (repair_scan(scan) if repair else scan).compute_zero_filled().data

    rng = np.random.default_rng(0)
    errors: dict[tuple[str, bool], list[float]] = {}
    for path in paths:
        kspace = repair_scan(ksurf.read(path, axes="x,y,z", fourier="xy", voxel_size=(2, 2, SLICE_MM))).data[0]
        noise_std = float(np.median(np.abs(kspace))) / RAYLEIGH_MEDIAN
        expected = reconstruct_image(kspace, repair=True)
        for label, add_defect in KSPACE_DEFECTS.items():
            for trial in range(trial_count):
                corrupted = add_defect(kspace, noise_std, rng)
                for repair in (True, False) if trial == 0 else (True,):
                    difference = reconstruct_image(corrupted, repair=repair) - expected
                    errors.setdefault((label, repair), []).append(np.linalg.norm(difference) / np.linalg.norm(expected))
    print_header("defect", "cases", "median error without repair", "median error", "largest error")
    for label in KSPACE_DEFECTS:
        values = (np.median(errors[label, False]), np.median(errors[label, True]), max(errors[label, True]))
        print_row(label, len(errors[label, True]), *(f"{value:.1%}" for value in values))


def list_findings(scan: ksurf.Scan) -> list[str]:
    """Return the codes of the repairs and warnings, or the value of `fourier` that an error names."""
    try:
        source = correct_intensities(repair_scan(scan))[0].source
    except DomainMismatchError as error:
        return [error.reason.split("`")[1]]
    return [finding.code for finding in (*source.repairs, *source.warnings)]


def create_cases(
    simulation: ksurf.Simulation, rng: np.random.Generator
) -> Iterator[tuple[str, str | None, ksurf.Scan]]:
    """Yield each case's label, the expected finding, and its scan."""
    scan, image = simulation.scan, simulation.image
    kspace = scan.data
    first_coil = kspace[0]
    noise_std = 1 / float(simulation.settings["snr"])
    fourier = "xyz"[: len(scan.fourier)]

    def create_from_array(data: np.ndarray, axes: str = "coil,x,y,z", fourier: str = fourier) -> ksurf.Scan:
        return ksurf.from_array(data, axes=axes, fourier=fourier, voxel_size=scan.grid.voxel_mm)

    def add_to_coils(corrupted: np.ndarray) -> ksurf.Scan:
        return replace(scan, data=kspace + (corrupted - first_coil))

    yield "sound k-space", None, scan
    yield "sound image", None, image
    repeats = np.stack([create_noisy_repeats(coil, 3, 3**0.5 * noise_std, rng) for coil in kspace])
    yield "sound repeats", None, create_from_array(repeats, "coil,x,y,z,repeat")
    yield "one spike", "spikes_removed", add_to_coils(add_spikes(first_coil, 1, rng))
    tone = KSPACE_DEFECTS["a tone of 1-10 times the noise"](first_coil, noise_std, rng)
    yield "a tone of 1-10 times the noise", "interference_removed", add_to_coils(tone)
    phases = np.exp(1j * np.radians([0, *rng.uniform(20, 340, 2)]))
    yield "repeats that drift in phase", "repeats_aligned", create_from_array(repeats * phases, "coil,x,y,z,repeat")
    repeats[..., rng.integers(3)] *= np.exp(2j * np.pi * rng.random((kspace.shape[2], 1)))
    yield (
        "one of 3 repeats with random line phases",
        "repeats_excluded",
        create_from_array(repeats, "coil,x,y,z,repeat"),
    )
    coil_images = transform_to_image(kspace, scan.fourier)
    if not scan.mask.all():
        round_trip = transform_to_kspace(coil_images, scan.fourier)
        yield "rounding error in missing samples", "rounding_errors_masked", create_from_array(round_trip)
    shifts = [size // 2 * (axis in scan.fourier) for axis, size in enumerate(scan.grid.shape)]
    yield "a missing ifftshift", "image_centered", replace(scan, data=shift_kspace(kspace, shifts))
    yield "an image given as k-space", 'fourier="none"', create_from_array(coil_images)
    yield "k-space given as an image", f'fourier="{fourier}"', create_from_array(kspace, fourier="none")
    other_fourier = "xyz" if get_other_axes(*scan.fourier) else "xy"
    yield "3D given as 2D, or the reverse", f'fourier="{fourier}"', create_from_array(kspace, fourier=other_fourier)
    yield "an offset of 2-10 times the brain", "offset_removed", replace(image, data=image.data + rng.uniform(2, 10))


def print_detection_rates(directory: Path, limit: int | None, scans_per_subject: int) -> None:
    """Cycle through scanners, contrasts, patterns and coil counts. Every scan has lesions."""
    rng = np.random.default_rng(0)
    patterns = get_args(Pattern)
    case_counts: Counter[str] = Counter()
    correct_counts: Counter[str] = Counter()
    seed = 0
    for subject in iterate_subjects(directory, limit):
        for _ in range(scans_per_subject):
            seed += 1
            pattern = patterns[seed // 2 % len(patterns)] if seed % 2 else "full"
            simulation = ksurf.simulate(
                extract_axial_slab(subject, SLAB_MM, rng.uniform(-15, 30)),
                SCANNERS[seed // 2 % len(SCANNERS)],
                pattern=pattern,
                rate=1 if pattern == "full" else rng.uniform(0.2, 0.6),
                seed=seed,
                contrast=CONTRASTS[seed % len(CONTRASTS)],
                lesions=5,
                coils=2 if seed % 5 == 0 else 1,
            )
            for label, expected, scan in create_cases(simulation, rng):
                case_counts[label] += 1
                correct_counts[label] += list_findings(scan) == ([expected] if expected else [])
    print_header("input", "cases", "with exactly the expected finding")
    for label, count in case_counts.items():
        print_row(label, count, correct_counts[label])


def print_times(paths: Sequence[Path]) -> None:
    print_header("sound image", "findings", "CPU time (ms)")
    for path in paths:
        scan = ksurf.read(path)
        seconds = []
        for _ in range(TIMING_RUNS):
            start = time.process_time()
            findings = list_findings(scan)
            seconds.append(time.process_time() - start)
        print_row(get_stem(path), len(findings), round(1000 * float(np.median(seconds))))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kspace", type=Path, nargs="+", help="real single-coil 2D k-space of shape (x, y, slice)")
    parser.add_argument("--trials", type=int, default=2, help="the number of cases for each file and defect")
    parser.add_argument("--zero-filled", action="store_true", help="compare zero-filled images, without the network")
    parser.add_argument("--subjects", type=Path, help="a directory of high-field subjects")
    parser.add_argument("--scans-per-subject", type=int, default=4)
    parser.add_argument("--images", type=Path, nargs="+", help="sound low-field images")
    add_model_options(parser)
    arguments = parser.parse_args()
    if arguments.kspace:
        model = None if arguments.zero_filled else ksurf.load_model(arguments.model)
        print_real_errors(arguments.kspace, model, arguments.trials)
    if arguments.subjects:
        print_detection_rates(arguments.subjects, arguments.limit, arguments.scans_per_subject)
    if arguments.images:
        print_times(arguments.images)


if __name__ == "__main__":
    main()
