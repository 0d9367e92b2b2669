"""The `simulate` entry point: validates the options, loads the subject and the profile, and runs a pipeline."""

from collections.abc import Sequence
from pathlib import Path
from typing import cast

import msgspec

from ksurf.core.contrasts import ContrastName
from ksurf.core.errors import KsurfError
from ksurf.core.sessions import DEFAULT_MOTION
from ksurf.datasets.brain_masks import list_subject_files
from ksurf.datasets.names import find_file_contrast
from ksurf.datasets.subjects import Subject, load_subject
from ksurf.io.paths import get_stem
from ksurf.operators.masks import Pattern, check_sampling
from ksurf.scans.scan import Source
from ksurf.simulation.contrast import Weighting, parse_weighting
from ksurf.simulation.paper import PAPER_SETS
from ksurf.simulation.pipelines import SessionOptions, SimulationOptions, run_paper_pipeline, run_physics_pipeline
from ksurf.simulation.result import Simulation
from ksurf.simulation.scanner_profile import MAX_COILS, SamplingConfig, ScannerProfile, load_scanner
from ksurf.simulation.session import MAX_MOTION, parse_planes

MAX_LESIONS = 200


def simulate(
    highfield: str | Path | Subject,
    scanner: str | Path | ScannerProfile = "64mT",
    *,
    pattern: str | None = None,
    rate: float | None = None,
    seed: int = 0,
    contrast: str | None = None,
    lesions: int = 0,
    coils: int | None = None,
    planes: str | Sequence[str] | None = None,
    motion: float = DEFAULT_MOTION,
) -> Simulation:
    """Simulate a low-field scan of a high-field image.

    Parameters
    ----------
    highfield
        A NIfTI file of any grid, orientation and intensity. It is T1w unless its name states T2w or FLAIR; those need
        a brain mask file or must be skull-stripped. The lesions in a NAME_lesionmask file keep their intensities.
    scanner
        "0.3T", "64mT", "50mT", "wide", "paper-ind" or "paper-ood"; the path of a TOML profile; or a profile.
    pattern
        "full", "cartesian", "radial", "random", "equispaced", "central" or "staggered". By default "cartesian" with a
        `rate` below 1, and otherwise the profile's first pattern or "full".
    rate
        The sampled fraction of k-space, 1 / R, in (0, 1]. Without `pattern` it defaults to the middle of the profile's
        range, and otherwise to 1.
    seed
        Seeds the acquisition parameters, the sampling mask and the noise. At least 0.
    contrast
        "T1w", "T2w" or "FLAIR", which are synthesized from tissue fractions; or "unchanged". By default the profile's
        first contrast, or "T1w". A T2w or FLAIR source always keeps its own contrast.
    lesions
        The number of synthetic lesions, in [0, 200]. The scan is otherwise the same as without them.
    coils
        The number of receive coils, in [1, 32]; by default sampled from the profile.
    planes
        Up to six of "axial", "coronal" and "sagittal", for a session to fuse. By default, one axial scan.
    motion
        The largest rotation in degrees, and shift in mm, of the head from the first scan to another, in [0, 30].
        The scans' headers do not show it. Those scans also have their own gain and shading.

    Returns
    -------
    Simulation
        The scan as k-space and as an image, with its high-field reference and masks.

    Raises
    ------
    KsurfError
        If a parameter is out of range or unsupported by the paper's simulator, if `contrast` differs from that of a T2w
        or FLAIR source, or if a file is invalid.
    """
    _check_ranges(seed, lesions, coils)
    if not 0 <= motion <= MAX_MOTION:
        raise KsurfError(f"`motion` must be in [0, {MAX_MOTION:g}], got {motion}.")
    session = SessionOptions(parse_planes(planes), motion)
    profile = _load_profile(scanner)
    resolved_pattern, sampling_fraction = _resolve_sampling(pattern, rate, profile.sampling if profile else None)
    source_contrast = highfield.contrast if isinstance(highfield, Subject) else find_file_contrast(Path(highfield))
    weighting = _resolve_weighting(contrast, source_contrast, profile)
    if weighting != "unchanged":  # a file that names no contrast is taken as T1w only if tissues are segmented
        source_contrast = "T1w"
    options = SimulationOptions(
        pattern=resolved_pattern,
        sampling_fraction=sampling_fraction,
        seed=seed,
        weighting=weighting,
        source_contrast=source_contrast,
        lesion_count=lesions,
    )
    if profile is None and (options.weighting != "T1w" or lesions or coils not in (None, 1)):
        raise KsurfError(
            f"the paper's simulator, {scanner}, gives only single-coil T1w without lesions. "
            "Give a T1w file and leave out `contrast`, `lesions` and `coils`, or choose another `scanner`."
        )
    if profile is None and session.planes != ("axial",):
        raise KsurfError(
            f"the paper's simulator, {scanner}, gives one axial scan. Leave out `planes`, or choose another `scanner`."
        )
    subject, source = _load_subject_and_source(highfield)
    if profile is None:
        return run_paper_pipeline(subject, str(scanner).lower(), options, source)
    if coils:
        profile = msgspec.structs.replace(profile, coil_counts=(coils,))
    return run_physics_pipeline(subject, profile, options, session, source)


def _check_ranges(seed: int, lesion_count: int, coil_count: int | None) -> None:
    if seed < 0:
        raise KsurfError(f"`seed` must be at least 0, got {seed}.")
    if not 0 <= lesion_count <= MAX_LESIONS:
        raise KsurfError(f"`lesions` must be in [0, {MAX_LESIONS}], got {lesion_count}.")
    if coil_count is not None and not 1 <= coil_count <= MAX_COILS:
        raise KsurfError(f"`coils` must be in [1, {MAX_COILS}], got {coil_count}.")


def _load_profile(scanner: str | Path | ScannerProfile) -> ScannerProfile | None:
    """Return the profile that `scanner` names, or None for the paper's simulator, which has no profile."""
    if isinstance(scanner, ScannerProfile):
        return scanner
    return None if str(scanner).lower() in PAPER_SETS else load_scanner(scanner, PAPER_SETS)


def _resolve_weighting(
    contrast: str | None, source_contrast: ContrastName | None, profile: ScannerProfile | None
) -> Weighting:
    requested = parse_weighting(contrast) if contrast else None
    if source_contrast in (None, "T1w"):
        return requested or (profile.contrasts[0] if profile and profile.contrasts else "T1w")
    if requested not in (None, "unchanged", source_contrast):
        raise KsurfError(
            f"`contrast` is {requested}, but the high-field image is {source_contrast}, and other contrasts are "
            "synthesized only from T1w. Leave out `contrast`, or give a T1w image."
        )
    return "unchanged"


def _resolve_sampling(
    pattern: str | None, sampling_fraction: float | None, defaults: SamplingConfig | None
) -> tuple[Pattern, float]:
    if defaults and pattern is None and sampling_fraction is None:
        pattern = defaults.patterns[0]
        if pattern != "full":
            sampling_fraction = sum(defaults.sampling_fraction) / 2
    if sampling_fraction is None:
        sampling_fraction = 1.0
    if not pattern:
        pattern = "full" if sampling_fraction == 1 else "cartesian"
    check_sampling(pattern.lower(), sampling_fraction)
    return cast(Pattern, pattern.lower()), sampling_fraction


def _load_subject_and_source(highfield: str | Path | Subject) -> tuple[Subject, Source]:
    if isinstance(highfield, Subject):
        return highfield, Source("simulated")
    path = Path(highfield)
    return load_subject(path), Source("simulated", f"{get_stem(path)}_lowfield", tuple(list_subject_files(path)))
