"""The command `ksurf simulate`."""

from pathlib import Path
from typing import Annotated

import ksurf
from ksurf.cli import options, terminal
from ksurf.cli.options import SIMULATION_SECTION, create_argument, create_option
from ksurf.core.sessions import DEFAULT_MOTION

EXAMPLES = (
    "ksurf simulate subject_T1w.nii.gz -o scan.npz --rate 0.5",
    "ksurf simulate subject_T1w.nii.gz -o scan.nii.gz --contrast FLAIR --lesions 3",
    "ksurf simulate patient_T2w.nii.gz -o scan.npz",
    "ksurf simulate subject_T1w.nii.gz -o session.nii.gz --planes axial,coronal,sagittal",
)

OutputPath = Annotated[
    Path,
    create_option(
        "OUT",
        "NAME.npz, NAME.h5 (ISMRMRD) or NAME.cfl (BART) for k-space, NAME.nii.gz for an image, or a directory.",
        "--output",
        "-o",
    ),
]
Contrast = Annotated[
    options.ContrastName | None,
    create_option("NAME", "The contrast to synthesize from T1w.", section=SIMULATION_SECTION),
]
LesionCount = Annotated[
    int, create_option("N", "The number of lesions to insert.", "--lesions", section=SIMULATION_SECTION)
]
CoilCount = Annotated[
    int | None,
    create_option(
        "N", "The number of coils; by default drawn from the profile.", "--coils", section=SIMULATION_SECTION
    ),
]
Motion = Annotated[
    float,
    create_option(
        "SIZE", "With --planes: the head's largest rotation in degrees, and shift in mm.", section=SIMULATION_SECTION
    ),
]


def run_simulate(
    *,
    highfield: Annotated[Path, create_argument("HIGHFIELD", "A T1w, T2w or FLAIR NIfTI file.")],
    output_path: OutputPath,
    force: options.ForceReplace = False,
    scanner: options.Scanner = "64mT",
    pattern: options.Pattern = None,
    sampling_fraction: options.SamplingFraction = None,
    seed: options.Seed = 0,
    contrast: Contrast = None,
    lesion_count: LesionCount = 0,
    coil_count: CoilCount = None,
    planes: options.Planes = None,
    motion: Motion = DEFAULT_MOTION,
) -> None:
    """Simulate a low-field scan of a high-field image, and write its reference too."""
    simulation = ksurf.simulate(
        highfield,
        scanner,
        pattern=pattern,
        rate=sampling_fraction,
        seed=seed,
        contrast=contrast,
        lesions=lesion_count,
        coils=coil_count,
        planes=planes,
        motion=motion,
    )
    terminal.print_info(f"{highfield}: reference {simulation.truth!r}")
    terminal.print_info(f"{highfield}: simulated {simulation.scan!r}")
    terminal.print_line(simulation.save(output_path, force=force))
