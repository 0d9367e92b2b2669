"""Parsing of `axes`, `fourier`, `voxel_size` and `fov`, and matching of axis names and masks to an array."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np

from ksurf.core.errors import KsurfError
from ksurf.io.validation import NUMERIC_DTYPE_KINDS
from ksurf.scans.scan import ALL_AXES, SPATIAL_AXES, Layout

AXIS_PATTERN = re.compile(r"([-+]?)\s*(coil|repeat|complex|[xyz])s?")
LENGTH_SEPARATOR_PATTERN = re.compile(r"[\s,;x\u00d7]+")
LENGTH_EXAMPLES = {
    "voxel_size": "`voxel_size=(1.5, 1.5, 5)`",
    "fov": "`fov=(220, 180, 180)`",
    "resolution": "`resolution=(1.6, 1.6, 5)`",
}


@dataclass(frozen=True)
class Axes:
    """The parsed `axes` option. `signs` is -1 for each of x, y, z that has a minus, else 1."""

    names: tuple[str, ...]
    signs: np.ndarray
    has_sign: bool  # whether x, y or z has an explicit + or -


def parse_axes(value: str | Sequence[str]) -> Axes:
    text = (value if isinstance(value, str) else ",".join(value)).lower()
    matches = AXIS_PATTERN.findall(text)
    names = tuple(name for _, name in matches)
    unparsed_text = re.sub(r"[\s,;]", "", AXIS_PATTERN.sub("", text))
    if unparsed_text or len(set(names)) < len(names) or len(set(names) & set(SPATIAL_AXES)) < 2:
        raise KsurfError(
            f"`axes` {text!r} is not understood. Name each axis of the array once, in order, "
            'from x, y, z, coil, repeat and complex, such as `axes="coil,x,y,z"`.'
        )
    signs = np.array([-1 if ("-", name) in matches else 1 for name in SPATIAL_AXES])
    has_sign = any(sign for sign, name in matches if name in SPATIAL_AXES)
    return Axes(names, signs, has_sign)


def parse_fourier(text: str) -> tuple[int, ...]:
    """Return the indices of the spatial axes that `text` names, in ascending order."""
    letters = re.sub(r"[\s,;]|^none$", "", text.strip().lower())
    if not set(letters) <= set(SPATIAL_AXES):
        raise KsurfError(f"`fourier` {text!r} is not understood. Give axes such as xy or xyz, or none for an image.")
    return tuple(axis for axis, name in enumerate(SPATIAL_AXES) if name in letters)


def parse_lengths(value: str | Sequence[float], parameter: str) -> np.ndarray:
    """Return the three lengths in mm of the option `parameter`, which is a key of `LENGTH_EXAMPLES`."""
    parts = LENGTH_SEPARATOR_PATTERN.split(value.lower().replace("mm", "").strip()) if isinstance(value, str) else value
    try:
        lengths_mm = np.array(parts, float)
    except (TypeError, ValueError):
        lengths_mm = np.array([])
    if lengths_mm.shape != (3,) or not (np.isfinite(lengths_mm) & (lengths_mm > 0)).all():
        raise KsurfError(
            f"`{parameter}` {value!r} is not three positive numbers. "
            f"Give millimeters along x, y and z, with decimal points, such as {LENGTH_EXAMPLES[parameter]}."
        )
    return lengths_mm


def parse_resolution(value: str | Sequence[float] | None) -> tuple[float, float, float] | None:
    if value is None:
        return None
    x, y, z = parse_lengths(value, "resolution").tolist()
    return x, y, z


def fit_layout(shape: tuple[int, ...], axes: tuple[str, ...]) -> Layout:
    """Match names to axes. Axes of length 1 may be unnamed, or missing at the end, as MATLAB saves them."""
    padded_shape = shape + (1,) * (len(axes) - len(shape))
    if all(length == 1 for length in padded_shape[len(axes) :]):
        named_shape = padded_shape[: len(axes)]
    else:
        named_shape = tuple(length for length in shape if length > 1)
    if len(named_shape) != len(axes):
        raise KsurfError(
            f"the array has shape {shape}, which the {len(axes)} axes {','.join(axes)} do not fit. "
            "Name every axis with `axes`, from x, y, z, coil, repeat and complex (real and imaginary parts)."
        )
    if "complex" not in axes:
        return Layout(shape, named_shape, axes)
    index = axes.index("complex")
    if named_shape[index] != 2:
        raise KsurfError(
            f"the complex axis must have length 2, got {named_shape[index]} in an array of shape {shape}. Check `axes`."
        )
    return Layout(shape, named_shape[:index] + named_shape[index + 1 :], axes[:index] + axes[index + 1 :], index)


def fit_mask(mask: np.ndarray, layout: Layout, fourier: tuple[int, ...]) -> np.ndarray:
    """Return a sampling mask as (repeat, coil, x, y, z), with length 1 where it does not vary.

    `mask` may have the array's shape, that of its spatial or Fourier axes, or one entry for each line.
    """
    if mask.dtype.kind not in NUMERIC_DTYPE_KINDS or not np.isin(mask, (0, 1)).all():
        raise KsurfError("the mask holds values other than 0 and 1. Give 1 where a sample was acquired.")
    mask = _remove_complex_axis(mask != 0, layout)
    if mask.ndim == len(layout.named_shape):
        length_pairs = zip(mask.shape, layout.named_shape, strict=True)
        if all(mask_length in (1, length) for mask_length, length in length_pairs):
            return layout.to_standard(mask)
    encoded_axes = [SPATIAL_AXES[axis] for axis in fourier]
    for names in (ALL_AXES, SPATIAL_AXES, encoded_axes):
        if shape := _match_mask_shape(mask, layout, names):
            return layout.to_standard(mask.reshape(shape))
    # One encoded axis, or two of three. These have no order of precedence, so the match must be unique.
    candidates = [_match_mask_shape(mask, layout, names) for names in combinations_with_replacement(encoded_axes, 2)]
    shapes = {shape for shape in candidates if shape is not None}
    if len(shapes) != 1:
        cause = "fits more than one way onto" if shapes else "does not fit"
        raise KsurfError(
            f"the mask's shape {mask.shape} {cause} the array's, {layout.shape}. "
            "Give it the array's axes, with length 1 where it does not vary."
        )
    return layout.to_standard(mask.reshape(shapes.pop()))


def _remove_complex_axis(mask: np.ndarray, layout: Layout) -> np.ndarray:
    if layout.complex_axis is None:
        return mask
    if mask.shape == layout.shape:
        return layout.reshape_to_named(mask) != 0
    if mask.ndim == len(layout.named_shape) + 1 and mask.shape[layout.complex_axis] <= 2:
        return np.any(mask, layout.complex_axis)
    return mask


def _match_mask_shape(mask: np.ndarray, layout: Layout, names: Collection[str]) -> tuple[int, ...] | None:
    """Return the broadcast shape of a mask that varies along the axes `names`, or None if `mask` has other lengths."""
    shape = tuple(length if name in names else 1 for name, length in zip(layout.axes, layout.named_shape, strict=True))
    return shape if tuple(length for length in shape if length > 1) == mask.squeeze().shape else None
