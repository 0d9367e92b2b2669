"""Sampling mask design for a fixed protocol from simulated pilots, and the mask's PSNR at each scan time."""

import math
from collections.abc import Sequence
from pathlib import Path

import msgspec
import numpy as np

from ksurf.core.devices import choose_device
from ksurf.core.errors import KsurfError
from ksurf.core.geometry import round_voxel_count
from ksurf.core.progress import create_progress
from ksurf.datasets.splits import select_subjects, split_subjects
from ksurf.datasets.subjects import load_subject
from ksurf.enhancement.enhance import enhance
from ksurf.methods.model_io import Model, load_model
from ksurf.metrics.image_quality import compute_psnr, fit_intensity_scale
from ksurf.operators.masks import Pattern, check_sampling
from ksurf.outputs.identity import SourceIdentity, compute_digest, resolve_location
from ksurf.planning.error_estimation import estimate_error
from ksurf.planning.lines import ACS_FRACTION, MAX_LINES, PhaseEncodeLines, get_central_lines, reduce_to_fourier_axes
from ksurf.planning.plans import CurvePoint, Plan
from ksurf.planning.posterior import Posterior
from ksurf.scans.operations import apply_mask, convert_to_slices, undersample_scan
from ksurf.scans.scan import SPATIAL_AXES, Scan
from ksurf.simulation.pipelines import AIR_MM
from ksurf.simulation.result import Simulation
from ksurf.simulation.scanner_profile import ScannerProfile, load_scanner
from ksurf.simulation.simulate import simulate

DEFAULT_FOV_MM = (192, 224)
MIN_FOV_MM = 100
MAX_FOV_MM = 500
MIN_LINES = 16
SLAB_MM = 30
SLAB_OFFSET_MM = 15
SUBJECT_COUNT = 3
CURVE_SAMPLING_FRACTIONS = (0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.7, 1.0)
BASELINE_PATTERNS: tuple[Pattern, ...] = ("central", "cartesian")


def design(
    scanner: str | Path | ScannerProfile,
    highfield: str | Path,
    rate: float,
    *,
    matrix: Sequence[int] | None = None,
    phase_axis: str | None = None,
    line_seconds: float | None = None,
    model: Model | str | Path | None = None,
    device: str = "auto",
    quiet: bool = False,
) -> Plan:
    """Design one sampling mask for a protocol, on simulated pilots of three training subjects.

    Parameters
    ----------
    scanner
        A preset's name, a TOML profile's path, or a profile.
    highfield
        A directory of T1-weighted high-field NIfTI files of at least two subjects.
    rate
        The fraction of the lines to acquire, in (0, 1].
    matrix
        The number of pixels along x and y; by default for a field of view of 192 x 224 mm.
    phase_axis
        "x" (the default) or "y".
    line_seconds
        The acquisition time in seconds of one line of all slices. It adds scan times to the curve.
    model
        A model or its directory; by default the shipped cascade.
    device
        "auto", "cpu", "cuda", "cuda:N" or "mps".
    quiet
        Hide the progress bar.

    Returns
    -------
    Plan
        The mask, with the `Plan.curve` of PSNR against sampling fraction on up to three held-out subjects.

    Raises
    ------
    KsurfError
        If a parameter is out of range, or the profile or a subject cannot be read.
    """
    check_sampling("cartesian", rate)
    source, inputs = identify_scanner(scanner)
    profile = get_typical_scanner(scanner if isinstance(scanner, ScannerProfile) else load_scanner(scanner))
    matrix = _resolve_matrix(matrix, profile.pixel_mm[0])
    if line_seconds is not None and not 0 < line_seconds < math.inf:
        raise KsurfError(f"`line_seconds` must be positive and finite, got {line_seconds:g}.")
    model = model if isinstance(model, Model) else load_model(model)
    training_paths, held_out_paths = (
        select_subjects(paths, SUBJECT_COUNT)[:SUBJECT_COUNT] for paths in split_subjects(Path(highfield))
    )
    phase_axis = phase_axis or "x"
    sampling_fractions = sorted({*CURVE_SAMPLING_FRACTIONS, rate})
    with create_progress(quiet=quiet) as progress:
        task = progress.add_task("designing", total=1 + len(held_out_paths), note="")
        simulations = [simulate_slab(path, profile, matrix, seed) for seed, path in enumerate(training_paths)]
        scans = [convert_to_slices(simulation.scan) for simulation in simulations]
        line_order, gains = _rank_lines(scans, phase_axis, min(ACS_FRACTION, rate), model, device)
        progress.advance(task)
        scores = []
        for seed, path in enumerate(held_out_paths):
            simulation = simulate_slab(path, profile, matrix, seed)
            scores.append(_score_masks(simulation, phase_axis, line_order, sampling_fractions, model, device))
            progress.advance(task)
    lines = PhaseEncodeLines.from_scan(scans[0], phase_axis)
    line_indices = _take_fraction(line_order, rate)
    return Plan(
        mask=reduce_to_fourier_axes(lines.create_mask(line_indices), scans[0]),
        lines=line_indices,
        acquired=np.zeros(lines.count, bool),
        gains=gains,
        phase_axis=SPATIAL_AXES[lines.axis],
        source=source,
        inputs=inputs,
        curve=_average_scores(scores, lines.count, line_seconds),
    )


def identify_scanner(scanner: str | Path | ScannerProfile) -> tuple[SourceIdentity, tuple[Path, ...]]:
    """Return the source of a mask that is designed for `scanner`, and the profile's file if it has one."""
    if isinstance(scanner, ScannerProfile):
        return SourceIdentity(_hash_profile(scanner)), ()
    path = Path(scanner)
    return SourceIdentity(_hash_profile(load_scanner(scanner)), resolve_location(path)), (path,)


def get_typical_scanner(profile: ScannerProfile) -> ScannerProfile:
    """Restrict `profile` to its geometric mean pixel size, its most frequent coil count, and full sampling."""
    pixel_mm = round(math.sqrt(math.prod(profile.pixel_mm)), 2)
    return msgspec.structs.replace(
        profile,
        pixel_mm=(pixel_mm, pixel_mm),
        coil_counts=(max(profile.coil_counts, key=profile.coil_counts.count),),
        oblong_pixel_probability=0,
        partial_fourier_probability=0,
        zero_fill_probability=0,
        sampling=None,
    )


def simulate_slab(path: Path, profile: ScannerProfile, matrix: Sequence[int], seed: int) -> Simulation:
    """Simulate a fully sampled slab of one subject, with `matrix` pixels along x and y."""
    pixel_mm = profile.pixel_mm[0]
    voxel_mm = min(1.0, pixel_mm)  # a field of view of whole voxels can then hold any number of pixels
    in_plane_shape = [round(size * pixel_mm / voxel_mm) - 2 * round(AIR_MM / voxel_mm) for size in matrix]
    shape = [*in_plane_shape, round(SLAB_MM / voxel_mm)]
    return simulate(load_subject(path, voxel_mm).crop_around_brain(shape, SLAB_OFFSET_MM), profile, seed=seed)


def _hash_profile(profile: ScannerProfile) -> str:
    """Hash the stored keys and values, so that renaming an attribute does not change the digest."""
    return compute_digest([msgspec.json.encode(profile, order="sorted")])


def _resolve_matrix(matrix: Sequence[int] | None, pixel_mm: float) -> tuple[int, ...]:
    sizes = tuple(matrix or (2 * round_voxel_count(fov_mm / pixel_mm / 2) for fov_mm in DEFAULT_FOV_MM))
    is_in_range = all(MIN_LINES <= size <= MAX_LINES and MIN_FOV_MM <= size * pixel_mm <= MAX_FOV_MM for size in sizes)
    if len(sizes) != 2 or not is_in_range:
        raise KsurfError(
            f"`matrix` must be two sizes in [{MIN_LINES}, {MAX_LINES}] that each span {MIN_FOV_MM}-{MAX_FOV_MM} mm "
            f"at a pixel size of {pixel_mm:g} mm, got {sizes}."
        )
    return sizes


def _rank_lines(
    scans: Sequence[Scan], phase_axis: str, acs_fraction: float, model: Model, device: str
) -> tuple[list[int], np.ndarray]:
    """Return all line indices in greedy order, and each line's gain, for the pilots of the fully sampled `scans`."""
    line_count = PhaseEncodeLines.from_scan(scans[0], phase_axis).count
    acs_lines = get_central_lines(line_count, acs_fraction)
    columns = []
    for scan in scans:
        # Each scan samples its own slice spacing, so the slice counts of the masks differ.
        lines = PhaseEncodeLines.from_scan(scan, phase_axis)
        pilot = apply_mask(scan, lines.create_mask(acs_lines))
        columns += estimate_error(pilot, lines.axis, model, choose_device(device)).columns
    posterior = Posterior(columns, np.isin(np.arange(line_count), acs_lines))
    gains = posterior.compute_gains()
    return acs_lines + posterior.select_lines(line_count), gains


def _take_fraction(line_order: list[int], fraction: float) -> list[int]:
    return line_order[: max(1, round(fraction * len(line_order)))]


def _score_masks(
    simulation: Simulation,
    phase_axis: str,
    line_order: list[int],
    sampling_fractions: Sequence[float],
    model: Model,
    device: str,
) -> dict[tuple[str, float], float]:
    """Return the PSNR in the brain, after fitting the intensity scale, by mask name and sampling fraction."""
    full_scan = convert_to_slices(simulation.scan)
    lines = PhaseEncodeLines.from_scan(full_scan, phase_axis)
    reference = simulation.truth
    brain_mask = simulation.brain.data > 0
    scores = {}
    for fraction in sampling_fractions:
        scans = {"planned": apply_mask(full_scan, lines.create_mask(_take_fraction(line_order, fraction)))}
        if fraction < 1:
            for pattern in BASELINE_PATTERNS:
                scans[pattern] = undersample_scan(full_scan, pattern, fraction, axis=lines.axis)
        for name, scan in scans.items():
            image = enhance(scan, model=model, like=reference.grid, repair=False, device=device).enhanced.data
            scale = fit_intensity_scale(image, reference.data, brain_mask)
            scores[name, fraction] = compute_psnr(scale * image, reference.data, brain_mask)
    for pattern in BASELINE_PATTERNS:
        scores[pattern, 1.0] = scores["planned", 1.0]
    return scores


def _average_scores(
    subject_scores: Sequence[dict[tuple[str, float], float]], line_count: int, line_seconds: float | None
) -> list[CurvePoint]:
    curve = []
    for name, fraction in subject_scores[0]:
        mean_psnr = float(np.mean([scores[name, fraction] for scores in subject_scores]))
        point = CurvePoint(mask=name, rate=fraction, psnr=mean_psnr)
        if line_seconds:
            point["seconds"] = round(fraction * line_count) * line_seconds
        curve.append(point)
    return curve
