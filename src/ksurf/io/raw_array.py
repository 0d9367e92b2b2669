"""The record that every reader returns: an array as the file stores it, with the metadata of its header."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ksurf.core.diagnostics import Diagnostic
from ksurf.core.errors import KsurfError
from ksurf.core.parameters import format_for_cli
from ksurf.io.contrast_detection import ContrastEvidence


@dataclass(eq=False)
class RawArray:
    """An array in the file's axis order, and its metadata. A field is None if the file does not state it.

    Here x, y and z name the columns of `affine`. Without one, `voxel_mm` gives their sizes, and the
    orientation is unknown.
    """

    format: str
    data: np.ndarray
    axes: tuple[str, ...] | None = None
    fourier: str | None = None
    affine: np.ndarray | None = None
    space: str | None = None  # of `affine`; see `Grid`
    voxel_mm: Sequence[float] | None = None
    oriented: bool = True
    mask: np.ndarray | None = None
    trajectory: np.ndarray | None = None
    matrix: tuple[int, ...] | None = None  # the image shape of non-Cartesian data
    thickness_mm: float | None = None
    noise: np.ndarray | None = None  # (coil, sample)
    acs_kspace: np.ndarray | None = None  # k-space of a separate reference scan, shaped like `data`
    repeats: list[np.ndarray] | None = None  # whose average is `data`, each of its shape, with 0 where not acquired
    padded_fraction: float = 0.0
    fov_fractions: tuple[float, ...] = (1.0, 1.0, 1.0)  # of the encoded FOV along x, y, z; the rest is oversampling
    assumptions: list[Diagnostic] = field(default_factory=list)
    paths: list[Path] = field(default_factory=list)  # files read in addition to the input itself
    dicom: Any = None
    dicom_instances: tuple[tuple[str, str], ...] = ()
    # Which of the input's several scans this is, such as "series-2". Becomes part of the output names.
    selection: str | None = None
    # Header values that distinguish acquisitions, such as UIDs and the patient ID. Only their digest is stored.
    identity: tuple[str, ...] = ()
    contrast_evidence: ContrastEvidence = field(default_factory=ContrastEvidence)
    is_own_output: bool = False  # a DICOM series that ksurf wrote


class OptionRequiredError(KsurfError):
    """An input cannot be read without more options.

    `missing` maps each unknown property to an example of the option that supplies it. The examples are converted to
    their command-line form, in which `inspect --json` stores them.
    """

    def __init__(self, message: str, missing: dict[str, str]) -> None:
        super().__init__(message)
        self.missing = {format_for_cli(subject): format_for_cli(example) for subject, example in missing.items()}
