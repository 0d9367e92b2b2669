"""Declarations of the options that several commands share, including the read options."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from ksurf.cli.terminal import Verbosity, set_verbosity
from ksurf.core.version import __version__
from ksurf.methods.registry import METHOD_SPECS

# Sections of the help text.
READ_SECTION = "Read options"
SIMULATION_SECTION = "Simulation options"
COMPUTE_SECTION = "Compute options"
GENERAL_SECTION = "General options"

MAX_THREAD_COUNT = 1024
DEFAULT_WORKER_TIMEOUT = 600

if TYPE_CHECKING:
    MethodName = str
else:
    MethodName = Literal[tuple(METHOD_SPECS)]

# The modules that define these names import NumPy, which `ksurf --help` must not load. A test compares the lists.
PatternName = Literal["full", "cartesian", "radial", "random", "equispaced", "central", "staggered"]
ContrastName = Literal["T1w", "T2w", "FLAIR", "unchanged"]
ScaleName = Literal["smoke", "laptop", "paper"]
XformName = Literal["qform", "sform"]


def create_option(metavar: str, description: str, *names: str, section: str | None = None, **settings: Any) -> Any:
    """Declare an option that takes a value. The mandatory `metavar` keeps Python types out of the help text."""
    return typer.Option(
        *names, metavar=metavar, help=description, rich_help_panel=section, case_sensitive=False, **settings
    )


def create_flag(description: str, *names: str, section: str | None = None, **settings: Any) -> Any:
    """Declare a Boolean option."""
    return typer.Option(*names, help=description, rich_help_panel=section, **settings)


def create_argument(metavar: str, description: str, **settings: Any) -> Any:
    """Declare a positional argument."""
    return typer.Argument(metavar=metavar, help=description, case_sensitive=False, **settings)


def _create_read_option(metavar: str, description: str) -> Any:
    return create_option(metavar, description, section=READ_SECTION)


ScanContrast = Annotated[
    str | None,
    _create_read_option(
        "NAME", "T1w, T2w, FLAIR or unknown; by default from the header, the sidecar or the file name."
    ),
]


class ReadParameters:
    """The fields of `ReadOptions` as options. A command receives them by declaring `**read_options`."""

    axes: Annotated[
        str | None,
        _create_read_option(
            "x,y,z",
            "The array's axes in order, from x, y, z, coil, repeat and complex. x, y and z increase to the right, "
            "anterior and superior; a minus sign reverses one. A header's orientation is kept unless + or - "
            "contradicts it.",
        ),
    ] = None
    fourier: Annotated[str | None, _create_read_option("xy", "The axes that are in k-space, or none.")] = None
    voxel_size: Annotated[str | None, _create_read_option("1,1,5", "Voxel size in mm along x, y and z.")] = None
    fov: Annotated[
        str | None,
        _create_read_option("220,180,160", "Field of view in mm along x, y and z, instead of --voxel-size."),
    ] = None
    mask: Annotated[
        Path | None,
        _create_read_option("FILE", "Sampling mask, 1 at acquired samples. By default, zeros count as not acquired."),
    ] = None
    thickness: Annotated[
        float | None, _create_read_option("MM", "Slice thickness, if it differs from the slice spacing.")
    ] = None
    select: Annotated[
        str | None,
        _create_read_option(
            "NAME",
            "The series, variable or volume to read, if there are several. For `enhance`, all takes a whole study.",
        ),
    ] = None
    trajectory: Annotated[
        Path | None, _create_read_option("FILE", "Coordinates of non-Cartesian samples, in cycles per field of view.")
    ] = None
    unknown_orientation: Annotated[
        bool,
        create_flag(
            "Treat the axis directions as unknown, and omit orientation labels.",
            "--unknown-orientation",
            section=READ_SECTION,
        ),
    ] = False
    xform: Annotated[
        XformName | None, _create_read_option("NAME", "The affine to use if those of a NIfTI header conflict.")
    ] = None
    any_body_part: Annotated[
        bool,
        create_flag(
            "Accept a scan whose header names a body part other than the head.", "--any-body-part", section=READ_SECTION
        ),
    ] = False
    contrast: ScanContrast = None


def _enable_quiet(*, is_set: bool) -> None:
    if is_set:
        set_verbosity(Verbosity.QUIET)


def _enable_verbose(*, is_set: bool) -> None:
    if is_set:
        set_verbosity(Verbosity.VERBOSE)


def _print_version(*, is_set: bool) -> None:
    if is_set:
        typer.echo(f"ksurf {__version__}")
        raise typer.Exit


class GlobalParameters:
    """Options that are valid before and after any command's name. Their callbacks apply them."""

    quiet: Annotated[
        bool,
        create_flag(
            "Print no notes, progress or summary: only errors, warnings and the command's data.",
            "--quiet",
            "-q",
            section=GENERAL_SECTION,
            callback=_enable_quiet,
        ),
    ] = False
    verbose: Annotated[
        bool,
        create_flag(
            "Also print what was read, the device, the model, timings, and the traceback of an internal error.",
            "--verbose",
            "-v",
            section=GENERAL_SECTION,
            callback=_enable_verbose,
        ),
    ] = False
    version: Annotated[
        bool,
        create_flag(
            "Show the version and exit.", "--version", section=GENERAL_SECTION, callback=_print_version, is_eager=True
        ),
    ] = False


HIGHFIELD_DESCRIPTION = "A directory of high-field NIfTI files. T2w and FLAIR are used only to train the cascade."
HIGHFIELD_OPTION = create_option("DATA", HIGHFIELD_DESCRIPTION)
HighfieldDirectory = Annotated[Path, create_argument("DATA", HIGHFIELD_DESCRIPTION)]
OutputDirectory = Annotated[Path, create_option("DIR", "The output directory.", "--output", "-o")]
Method = Annotated[MethodName | None, create_option("NAME", "The method; by default the model's, or else cascade.")]
ModelDirectory = Annotated[Path | None, create_option("DIR", "A model directory; by default the shipped model.")]
KeepContrast = Annotated[
    bool, create_flag("Denoise and sharpen, but leave the tissue contrast as scanned.", "--keep-contrast")
]
Resolution = Annotated[
    str | None, create_option("X,Y,Z", "Acquired resolution in mm of a resampled image. By default, it is estimated.")
]
Segment = Annotated[
    bool, create_flag("Also write a tissue label map, and the volumes of the brain and its tissues.", "--segment")
]
NoRepair = Annotated[bool, create_flag("Use the data as they are, without repairing defects.", "--no-repair")]
Report = Annotated[bool, create_flag("Also write a self-contained HTML report for each scan.", "--report")]
ForceRerun = Annotated[
    bool, create_flag("Recompute results that are up to date, and replace those of another source.", "--force")
]
ForceReplace = Annotated[bool, create_flag("Replace ksurf's earlier output for another source.", "--force")]

Scanner = Annotated[
    str,
    create_option(
        "PROFILE",
        "A TOML scanner profile, or a preset: 0.3T, 64mT, 50mT, wide, paper-ind or paper-ood.",
        section=SIMULATION_SECTION,
    ),
]
Pattern = Annotated[
    PatternName | None,
    create_option("NAME", "The sampling pattern; --rate alone implies cartesian.", section=SIMULATION_SECTION),
]
SamplingFraction = Annotated[
    float | None,
    create_option("FRACTION", "The fraction of k-space to sample, such as 0.3.", "--rate", section=SIMULATION_SECTION),
]
Planes = Annotated[
    str | None,
    create_option(
        "NAME,...", "The planes of a session to fuse, such as axial,coronal,sagittal.", section=SIMULATION_SECTION
    ),
]
Seed = Annotated[
    int,
    create_option("N", "Random seed of the acquisition parameters, mask and noise.", section=SIMULATION_SECTION),
]

Device = Annotated[str, create_option("NAME", "auto, cpu, cuda, cuda:N or mps.", section=COMPUTE_SECTION)]


def create_threads_option(*extra_names: str) -> Any:
    description = "The number of CPU threads; by default one per core."
    return create_option(
        "N", description, "--threads", *extra_names, section=COMPUTE_SECTION, min=1, max=MAX_THREAD_COUNT
    )


ThreadCount = Annotated[int | None, create_threads_option()]
Scheduler = Annotated[
    str | None, create_option("ADDRESS", "Run on the workers of this Dask scheduler.", section=COMPUTE_SECTION)
]
WorkerTimeout = Annotated[
    float,
    create_option("SECONDS", "With --scheduler: how long to wait without a worker.", section=COMPUTE_SECTION, min=0),
]
