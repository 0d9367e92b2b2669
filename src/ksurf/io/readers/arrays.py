"""The reader for headerless arrays in .npy, .npz, .mat and HDF5 files, and for ksurf's own .npz format."""

import re
from pathlib import Path

import numpy as np

from ksurf.core.diagnostics import Diagnostic
from ksurf.core.errors import KsurfError, SelectionRequiredError, prefix_errors
from ksurf.core.geometry import MIN_PIXELS
from ksurf.core.serialization import check_version
from ksurf.io.containers import Variables, open_variables
from ksurf.io.contrast_detection import ContrastEvidence
from ksurf.io.raw_array import RawArray
from ksurf.io.read_options import ReadOptions
from ksurf.io.writers.npz import FORMAT_VERSION, VERSION_KEY
from ksurf.scans.scan import SPATIAL_AXES

MAX_LABEL_LENGTH = 40
MAX_LISTED_VARIABLES = 20
MASK_FROM_VARIABLE = Diagnostic(
    "mask_from_variable", "The variable 'mask' was taken as the sampling mask; `mask` gives another."
)


def read_array_file(path: Path, options: ReadOptions) -> RawArray:
    with open_variables(path) as variables:
        if VERSION_KEY in variables:
            return _read_ksurf_npz(variables)
        is_echo_selection = "kSpace3D_MSE" in variables and str(options.select) not in variables
        if "kSpace3D" in variables and (options.select is None or is_echo_selection):
            from ksurf.io.readers import marge

            return marge.read_marge(variables, options.select)
        name = _choose_variable(variables, options.select)
        raw = RawArray("array", variables[name].read_values(), selection=_build_selection_label(variables, name))
        mask_names = [other for other in variables if other.lower() == "mask" and other != name]
        if mask_names and options.mask is None and (options.fourier or "none").lower() != "none":
            raw.mask = variables[mask_names[0]].read_values()
            raw.assumptions.append(MASK_FROM_VARIABLE)
        return raw


def read_auxiliary_array(source: str | Path | np.ndarray, name: str) -> np.ndarray:
    """Return a mask or a trajectory: `source` itself, its file's only variable, or the variable called `name`."""
    if not isinstance(source, str | Path):
        return np.asarray(source)
    with prefix_errors(f"the {name} {source}"):
        if Path(source).suffix.lower() in (".cfl", ".hdr"):
            from ksurf.io.readers.bart import read_cfl

            return read_cfl(Path(source)).squeeze()
        with open_variables(Path(source)) as variables:
            names = [key for key in variables if len(variables) == 1 or key.lower() == name]
            if not names:
                raise KsurfError(f"the file has no variable called {name!r}. Save that array on its own.")
            return variables[names[0]].read_values()


def _list_image_variables(variables: Variables) -> list[str]:
    """Return the names of the numeric variables that have two axes long enough for a slice."""
    names = []
    for name, variable in variables.items():
        long_axis_count = sum(length >= MIN_PIXELS for length in variable.shape)
        if variable.is_numeric and long_axis_count >= 2 and name.lower() != "mask":
            names.append(name)
    return names


def _choose_variable(variables: Variables, select: str | int | None) -> str:
    listed_names = list(variables)[:MAX_LISTED_VARIABLES]
    listing = ", ".join(f"{name!r} {variables[name].shape}" for name in listed_names) or "nothing"
    if select is not None:
        if str(select) not in variables:
            raise KsurfError(f"the file has no variable {select!r}. Choose with `select` from {listing}.")
        return str(select)
    image_names = _list_image_variables(variables)
    if len(image_names) == 1:
        return image_names[0]
    if len(variables) == 1:
        return listed_names[0]
    if image_names:
        choices = {name: f"shape {variables[name].shape}" for name in image_names}
        raise SelectionRequiredError("the file holds several arrays", choices)
    raise KsurfError(f"the file holds no image or k-space, only {listing}. Save the scan as a numeric array.")


def _build_selection_label(variables: Variables, name: str) -> str | None:
    """Return a label for the variable `name` that is safe and unique as a file name, or None if it is the only scan."""
    if set(_list_image_variables(variables)) <= {name}:
        return None
    label = _sanitize_label(name)
    colliding_names = sorted(other for other in variables if _sanitize_label(other).lower() == label.lower())
    return label if len(colliding_names) == 1 else f"{label}--{colliding_names.index(name) + 1}"


def _sanitize_label(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_]+", "-", name)[:MAX_LABEL_LENGTH].strip("-") or "array"


def _read_ksurf_npz(variables: Variables) -> RawArray:
    check_version(_read_field(variables, VERSION_KEY, "iu", size=1).item(), FORMAT_VERSION)
    contrast = _read_field(variables, "contrast", "U", size=1).item() if "contrast" in variables else ""
    return RawArray(
        "ksurf",
        _read_field(variables, "kspace", "fc"),
        axes=("coil", *SPATIAL_AXES),
        fourier=_read_field(variables, "fourier", "U", size=1).item(),
        affine=_read_field(variables, "affine", "iuf", size=16).astype(float).reshape(4, 4),
        mask=_read_field(variables, "mask", "buif"),
        thickness_mm=float(_read_field(variables, "thickness_mm", "iuf", size=1).item()) or None,
        # A simulated scan is named after its high-field subject, whose contrast may be another.
        contrast_evidence=ContrastEvidence(labels=(contrast,), ignores_file_name=True),
    )


def _read_field(variables: Variables, name: str, dtype_kinds: str, size: int | None = None) -> np.ndarray:
    value = variables[name].read_values() if name in variables else None
    if value is None or value.dtype.kind not in dtype_kinds or size not in (None, value.size):
        raise KsurfError(f"the variable {name!r} of this simulated scan is missing or invalid. Simulate it again.")
    return value
