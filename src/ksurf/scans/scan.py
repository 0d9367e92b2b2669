"""The `Scan` record, which every reader returns and every reconstruction method takes, and its array layout."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from ksurf.core.contrasts import ContrastName, ContrastSource, OtherContrastName
from ksurf.core.diagnostics import Diagnostic, Repair
from ksurf.core.geometry import AxisTransform, Grid, Volume, describe_grid
from ksurf.operators.encoding import CartesianEncoding, Encoding
from ksurf.scans.repeats import Repeats

if TYPE_CHECKING:  # PyTorch loads only when a scan is transformed, not when it is read
    import torch

type OrientationSource = Literal["header", "axes", "unknown"]

SPATIAL_AXES = ("x", "y", "z")
ALL_AXES = ("repeat", "coil", *SPATIAL_AXES)


@dataclass(frozen=True)
class Layout:
    """The axis order of a file's array: its `shape`, and a name from `ALL_AXES` for each axis of `named_shape`.

    If real and imaginary parts lie along an axis, `named_shape` and `axes` omit it, and `complex_axis` is the
    index at which it is inserted into them.
    """

    shape: tuple[int, ...]
    named_shape: tuple[int, ...]
    axes: tuple[str, ...]
    complex_axis: int | None = None

    @property
    def stored_axes(self) -> tuple[str, ...]:
        """`axes`, including the complex axis."""
        index = self.complex_axis
        return self.axes if index is None else (*self.axes[:index], "complex", *self.axes[index:])

    @property
    def _standard_order(self) -> list[int]:
        return [self.axes.index(name) for name in ALL_AXES if name in self.axes]

    def reshape_to_named(self, array: np.ndarray) -> np.ndarray:
        """Convert from the file's shape to `named_shape`, with real and imaginary parts combined."""
        index = self.complex_axis
        if index is None:
            return array.reshape(self.named_shape)
        parts = np.moveaxis(array.reshape(*self.named_shape[:index], 2, *self.named_shape[index:]), index, -1)
        return np.ascontiguousarray(parts, np.float32).view(np.complex64)[..., 0]

    def to_standard(self, array: np.ndarray) -> np.ndarray:
        """Convert from `named_shape`, or a shape that broadcasts to it, to (repeat, coil, x, y, z)."""
        missing_axes = [index for index, name in enumerate(ALL_AXES) if name not in self.axes]
        return np.expand_dims(array.transpose(self._standard_order), missing_axes)

    def to_stored(self, array: np.ndarray) -> np.ndarray:
        """Convert from (coil, x, y, z) to the file's shape; every repeat gets the same values."""
        named = array[None][tuple(slice(None) if name in self.axes else 0 for name in ALL_AXES)]
        named = np.broadcast_to(named.transpose(np.argsort(self._standard_order).tolist()), self.named_shape)
        if self.complex_axis is not None:
            named = np.stack([named.real, named.imag], self.complex_axis)
        return named.reshape(self.shape)


@dataclass(frozen=True, eq=False)
class Source:
    """The origin of a scan. `paths`, `identity` and the DICOM fields may identify the patient: no record has them."""

    format: str = "array"
    stem: str = field(default="scan", repr=False)
    paths: tuple[Path, ...] = field(default=(), repr=False)
    layout: Layout | None = None
    assumptions: tuple[Diagnostic, ...] = ()
    dicom: Any = field(default=None, repr=False)  # the first header of a DICOM series
    dicom_instances: tuple[tuple[str, str], ...] = field(default=(), repr=False)  # SOP class and instance UIDs
    selection: str | None = None  # which of the input's several scans this is, such as "series-2"
    identity: tuple[str, ...] = field(default=(), repr=False)  # header values that distinguish acquisitions
    is_own_output: bool = False
    orientation_source: OrientationSource = "header"  # `Scan` keeps it "unknown" exactly if `oriented` is false
    contrast_source: ContrastSource | None = None  # of `Scan.contrast` or `other_contrast`
    other_contrast: OtherContrastName | None = None  # a detected contrast that ksurf is not trained on
    stored_grid: Grid | None = None  # the input's field of view, if a repair changed the grid
    fourier_names: str = "xyz"  # the letter by which the read option `fourier` names each axis of the grid
    repairs: tuple[Repair, ...] = ()  # those that `repair_scan` applied, in order
    warnings: tuple[Diagnostic, ...] = ()  # defects that `repair_scan` detected and did not repair


@dataclass(frozen=True, eq=False, repr=False)
class Scan:
    """One acquisition, as k-space or as an image, with its geometry.

    Create one with `ksurf.read` or `ksurf.from_array`, which validate it.

    Attributes
    ----------
    data : numpy.ndarray
        The values, of shape (coil, x, y, z), where x, y and z are the axes of `grid`: float32 for a magnitude image,
        else complex64. With a `trajectory`, the x and y axes only index the samples.
    grid : Grid
        The image grid, including oversampling.
    fourier : tuple of int
        The axes that are in k-space: 0 for x, 1 for y and 2 for z. Empty for an image.
    mask : numpy.ndarray or None
        The Boolean sampling mask of Cartesian k-space, of shape (x, y, z).
    trajectory : numpy.ndarray or None
        The coordinates of non-Cartesian samples in cycles per voxel, of shape (1 or slice, sample, 2 or 3).
    thickness_mm : float or None
        The slice thickness in mm, if it is stated.
    oriented : bool
        False if the directions of the affine are a placeholder, so that left and right are unknown.
    noise_covariance : numpy.ndarray or None
        The noise covariance from a noise scan, of shape (coil, coil).
    calibration : numpy.ndarray or None
        The k-space of a separate autocalibration (ACS) scan, shaped like `data`, for coil map estimation.
    fov_shape : tuple of int or None
        The shape of the central part of `grid` that is not oversampling. None means all of it.
    padded_fraction : float
        The fraction of k-space that the file declares as zero padding.
    source : Source
        The format, the files and the axis order of the input, and the assumptions made in reading it.
    contrast : str or None
        "T1w", "T2w" or "FLAIR". None if the contrast is unknown or is another one.
    repeats : Repeats or None
        The acquisitions whose average is `data`, if there are several. `enhance` aligns them and averages them again.
    """

    data: np.ndarray
    grid: Grid
    fourier: tuple[int, ...] = ()
    mask: np.ndarray | None = None
    trajectory: np.ndarray | None = None
    thickness_mm: float | None = None
    oriented: bool = True
    noise_covariance: np.ndarray | None = None
    calibration: np.ndarray | None = None
    fov_shape: tuple[int, ...] | None = None
    padded_fraction: float = 0.0
    source: Source = field(default_factory=Source)
    contrast: ContrastName | None = None
    repeats: Repeats | None = None

    def __post_init__(self) -> None:
        if self.repeats is not None and self.repeats.average is not self.data:
            object.__setattr__(self, "repeats", None)
        if self.oriented == (self.source.orientation_source == "unknown"):
            source = replace(self.source, orientation_source="header" if self.oriented else "unknown")
            object.__setattr__(self, "source", source)

    def __repr__(self) -> str:
        if self.trajectory is not None:
            domain = "non-Cartesian k-space"
        elif self.fourier:
            domain = f"k-space in {''.join(SPATIAL_AXES[axis] for axis in self.fourier)}"
        else:
            domain = "complex image" if self.is_complex else "magnitude image"
        coils = f", {len(self.data)} coils" if len(self.data) > 1 else ""
        return f"<Scan {domain}{coils}, {describe_grid(self.fov_grid, oriented=self.oriented)}>"

    def _repr_png_(self) -> bytes:
        """Render the preview that Jupyter shows."""
        return self.compute_zero_filled()._repr_png_()

    @property
    def is_complex(self) -> bool:
        """Whether `data` has phase."""
        return np.iscomplexobj(self.data)

    @property
    def fov_grid(self) -> Grid:
        """The part of `grid` without oversampling, which results cover."""
        shape = self.fov_shape or self.grid.shape
        start = tuple(length // 2 - kept // 2 for length, kept in zip(self.grid.shape, shape, strict=True))
        return self.grid.crop_or_pad(start, shape)

    @property
    def stored_grid(self) -> Grid:
        """The `fov_grid` of the input. It differs once a resampled image was returned to its true resolution."""
        return self.source.stored_grid or self.fov_grid

    @cached_property
    def sampling_fraction(self) -> float:
        """The acquired fraction of k-space, 1 / R, not counting zero padding that the file declares."""
        encoding = self.create_numpy_encoding() if self.trajectory is None else self.create_encoding()
        return min(1.0, float(encoding.density.mean()) / (1 - self.padded_fraction))

    def create_encoding(self, transform: AxisTransform | None = None, device: torch.device | None = None) -> Encoding:
        """Create the encoding operator, which maps coil images to `data`.

        Parameters
        ----------
        transform : AxisTransform, optional
            The reorientation from `grid` to the axis order of the coil images. By default, none.
        device : torch.device, optional
            The device of the operator. By default, the CPU.

        Returns
        -------
        Encoding
            A masked FFT, or a NUFFT if the scan has a `trajectory`.
        """
        import torch

        from ksurf.operators.nufft import NufftEncoding

        transform = transform or AxisTransform()
        if self.trajectory is not None:
            return NufftEncoding(self.trajectory, self.grid.shape, transform, device)
        encoding = self.create_numpy_encoding(transform)
        return replace(encoding, mask=torch.as_tensor(encoding.mask, device=device))

    def create_numpy_encoding(self, transform: AxisTransform | None = None) -> CartesianEncoding:
        """Create the encoding operator of a scan without a `trajectory`, for NumPy arrays.

        Parameters
        ----------
        transform : AxisTransform, optional
            As for `create_encoding`.

        Returns
        -------
        CartesianEncoding
            A masked FFT, which does not import PyTorch.
        """
        mask = np.ones(self.grid.shape, bool) if self.mask is None else self.mask
        return CartesianEncoding(mask, tuple(axis - 3 for axis in self.fourier), transform or AxisTransform())

    def compute_zero_filled(self) -> Volume:
        """Reconstruct the scan without a network.

        Returns
        -------
        Volume
            On `fov_grid`, in the input's units: a magnitude image as it was read, or else the root sum of squares of
            the zero-filled coil images.
        """
        fov_grid = self.fov_grid
        crop_slices = self.grid.get_crop_slices(fov_grid)
        if not self.is_complex:
            return Volume(self.data[0][crop_slices], fov_grid.affine, fov_grid.space, oriented=self.oriented)
        import torch

        from ksurf.operators.coils import root_sum_of_squares

        peak = float(np.abs(self.data).max())  # squares of very large or small values overflow or underflow float32
        coil_images = self.create_encoding().adjoint(torch.as_tensor(self.data / peak))
        magnitude = root_sum_of_squares(coil_images).numpy()[crop_slices] * peak
        return Volume(magnitude, fov_grid.affine, fov_grid.space, oriented=self.oriented)
