"""The read options, which supply what a scan's file lacks or override its header."""

import difflib
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Self, TypedDict

import numpy as np

from ksurf.core.contrasts import parse_contrast
from ksurf.core.errors import KsurfError


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """The keyword arguments of `ksurf.read`, which documents them."""

    axes: str | Sequence[str] | None = None
    fourier: str | None = None
    voxel_size: str | Sequence[float] | None = None
    fov: str | Sequence[float] | None = None
    mask: str | Path | np.ndarray | None = None
    thickness: float | None = None
    select: str | int | None = None
    trajectory: str | Path | np.ndarray | None = None
    unknown_orientation: bool = False
    xform: str | None = None
    any_body_part: bool = False
    contrast: str | None = None

    def __post_init__(self) -> None:
        if self.voxel_size is not None and self.fov is not None:
            raise KsurfError("`voxel_size` and `fov` both set the voxel size. Give only one of them.")
        if self.contrast is not None:
            parse_contrast(self.contrast)

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any]) -> Self:
        """Build the options from a function's `**read_options`. Raise `TypeError` for an unknown name."""
        names = [field.name for field in fields(cls)]
        for keyword in keywords:
            if keyword not in names:
                matches = difflib.get_close_matches(keyword, names, n=1)
                hint = f"Did you mean {matches[0]!r}?" if matches else f"The read options are {', '.join(names)}."
                raise TypeError(f"unexpected keyword argument {keyword!r}. {hint}")
        return cls(**keywords)

    @property
    def has_voxel_size(self) -> bool:
        """Whether the voxel size is given, directly or through the field of view."""
        return self.voxel_size is not None or self.fov is not None


class ReadKeywords(TypedDict, total=False):
    """The fields of `ReadOptions` for type checkers, as in `**read_options: Unpack[ReadKeywords]`."""

    axes: str | Sequence[str] | None
    fourier: str | None
    voxel_size: str | Sequence[float] | None
    fov: str | Sequence[float] | None
    mask: str | Path | np.ndarray | None
    thickness: float | None
    select: str | int | None
    trajectory: str | Path | np.ndarray | None
    unknown_orientation: bool
    xform: str | None
    any_body_part: bool
    contrast: str | None


def expose_read_options[F: Callable[..., Any]](function: F) -> F:
    """Replace `**read_options` by the fields of `ReadOptions` in the signature that `help` and Jupyter show."""
    signature = inspect.signature(function)
    parameters = [parameter for parameter in signature.parameters.values() if parameter.kind != parameter.VAR_KEYWORD]
    parameters += inspect.signature(ReadOptions).parameters.values()
    vars(function)["__signature__"] = signature.replace(parameters=parameters)
    return function
