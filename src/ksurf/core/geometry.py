"""Voxel grids, axis transforms and volumes in world space: millimeters to the right, anterior and superior (RAS)."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass, replace
from itertools import permutations, product
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ksurf.core.arrays import Array, get_namespace

if TYPE_CHECKING:
    from nibabel import Nifti1Image

MIN_PIXELS = 8  # along each axis of a slice
MAX_SHEAR_MM = 0.05  # a smaller `Grid.shear_mm` is rounding in a header
ORTHOGONALITY_TOLERANCE = 1e-4  # of the cosine between two axes
IDENTITY_TOLERANCE = 1e-6
MIN_THICKNESS_RATIO = 1.01  # voxel sizes with a smaller ratio count as equal
ROUNDING_OFFSET = 0.501  # a half rounds up even when float32 puts it just below; viewer.js uses the same value
TIE_BREAKING_SHEAR = 1e-4


@dataclass(frozen=True, eq=False, repr=False)
class Grid:
    """The shape of a 3D array and its position in world space.

    Attributes
    ----------
    shape : tuple of int
        The number of voxels along each of the three array axes.
    affine : numpy.ndarray
        The (4, 4) matrix from voxel indices to RAS coordinates in mm.
    space : str or None
        The world space, as NIfTI names it: "scanner", "aligned", "talairach", "mni" or "template". None if it is not
        stated.
    """

    shape: tuple[int, ...]
    affine: np.ndarray
    space: str | None = None

    def __repr__(self) -> str:
        return f"<Grid {describe_grid(self)}>"

    @classmethod
    def create_centered(cls, shape: tuple[int, ...], voxel_mm: ArrayLike) -> Grid:
        """Create a RAS grid whose center, index (N - 1) / 2, is the world origin.

        Parameters
        ----------
        shape : tuple of int
            The number of voxels along x, y and z.
        voxel_mm : array_like
            The voxel size in mm, one value or three. A negative value reverses its axis.

        Returns
        -------
        Grid
        """
        return _build_grid(shape, np.eye(3) * np.asarray(voxel_mm), np.zeros(3))

    @property
    def voxel_mm(self) -> np.ndarray:
        """The voxel size in mm along each array axis, of shape (3,)."""
        return np.linalg.norm(self.affine[:3, :3], axis=0)

    @property
    def directions(self) -> np.ndarray:
        """The direction cosines, of shape (3, 3): column i is the RAS unit vector of array axis i."""
        return self.affine[:3, :3] / self.voxel_mm

    @property
    def fov_mm(self) -> np.ndarray:
        """The field of view in mm along each array axis, of shape (3,)."""
        return self.voxel_mm * self.shape

    @property
    def center(self) -> np.ndarray:
        """The RAS coordinates in mm of the index (N - 1) / 2, of shape (3,)."""
        return self.affine[:3, :3] @ (np.array(self.shape) - 1) / 2 + self.affine[:3, 3]

    @property
    def is_orthogonal(self) -> bool:
        """Whether the axes are mutually perpendicular."""
        return bool(np.allclose(self.directions.T @ self.directions, np.eye(3), atol=ORTHOGONALITY_TOLERANCE))

    @property
    def shear_mm(self) -> float:
        """The largest distance in mm between a corner of the field of view and that of the nearest orthogonal grid."""
        corners = np.array(list(product((-0.5, 0.5), repeat=3))) * self.shape
        difference = (self.affine - self.orthogonalize().affine)[:3, :3]
        return float(np.linalg.norm(corners @ difference.T, axis=1).max())

    @property
    def is_identity(self) -> bool:
        """Whether the affine is the identity matrix, in RAS or with reversed axes, as ITK's default in LPS is."""
        return bool(np.allclose(np.abs(self.affine), np.eye(4), atol=IDENTITY_TOLERANCE))

    @property
    def orientation(self) -> str:
        """The orientation code: the nearest anatomical direction of each array axis, such as "LAS"."""
        from_ras = AxisTransform.to_ras(self).inverse
        axes = zip(from_ras.order, from_ras.flipped, strict=True)
        return "".join("LPI"[axis] if is_flipped else "RAS"[axis] for axis, is_flipped in axes)

    def with_voxel_size(self, voxel_mm: ArrayLike, shape: tuple[int, ...] | None = None) -> Grid:
        """Return a grid with the same center and directions, and another voxel size.

        Parameters
        ----------
        voxel_mm : array_like
            The voxel size in mm, one value or one for each array axis.
        shape : tuple of int, optional
            The new shape. By default, the field of view rounded to whole voxels.

        Returns
        -------
        Grid
        """
        axis_voxel_mm = np.ones(3) * np.asarray(voxel_mm)
        shape = shape or tuple(map(round_voxel_count, self.fov_mm / axis_voxel_mm))
        return _build_grid(shape, self.directions * axis_voxel_mm, self.center, self.space)

    def crop_or_pad(self, start: tuple[int, ...], shape: tuple[int, ...]) -> Grid:
        """Return the grid of a cropped or padded array.

        Parameters
        ----------
        start : tuple of int
            The index in this grid of the new grid's first voxel. A negative index pads.
        shape : tuple of int
            The new shape.

        Returns
        -------
        Grid
        """
        affine = self.affine.astype(float)
        affine[:3, 3] += affine[:3, :3] @ start
        return Grid(tuple(shape), affine, self.space)

    def get_crop_slices(self, crop: Grid) -> tuple[slice, ...]:
        """Return the indices of this grid that a crop covers.

        Parameters
        ----------
        crop : Grid
            A part of this grid, as `crop_or_pad` returns it.

        Returns
        -------
        tuple of slice
            One slice for each array axis.
        """
        starts = np.rint(np.linalg.solve(self.affine, crop.affine)[:3, 3]).astype(int).tolist()
        return tuple(slice(start, start + length) for start, length in zip(starts, crop.shape, strict=True))

    def orthogonalize(self) -> Grid:
        """Return the nearest orthogonal grid, by polar decomposition. A NIfTI qform can represent no other.

        Returns
        -------
        Grid
            A grid with the same shape, center and voxel size.
        """
        left_vectors, _, right_vectors = np.linalg.svd(self.directions)
        return _build_grid(self.shape, left_vectors @ right_vectors * self.voxel_mm, self.center, self.space)

    def remove_shear(self) -> Grid:
        """Return an orthogonal grid with the same slice planes, whose slice axis is their normal.

        Returns
        -------
        Grid
            A grid with the same shape and center.
        """
        order = list(AxisTransform.slices_last(self).order)
        directions, upper_triangle = np.linalg.qr(self.affine[:3, order])
        voxel_steps = (directions * np.diag(upper_triangle))[:, np.argsort(order)]
        return _build_grid(self.shape, voxel_steps, self.center, self.space)


@dataclass(frozen=True)
class AxisTransform:
    """A lossless reorientation of the last three axes: new axis i is old axis `order[i]`, reversed if `flipped[i]`."""

    order: tuple[int, ...] = (0, 1, 2)
    flipped: tuple[bool, ...] = (False, False, False)

    @classmethod
    def align_to(cls, grid: Grid, directions: np.ndarray) -> AxisTransform:
        """Return the transform that brings the grid's axes nearest to the columns of `directions`."""
        # The small shear resolves grids at exactly 45 degrees by world direction, not by storage order.
        cosines = (directions + TIE_BREAKING_SHEAR * np.tri(3)).T @ grid.directions
        order = max(permutations(range(3)), key=lambda candidate: np.abs(cosines[range(3), candidate]).sum())
        return cls(order, tuple(bool(cosine < 0) for cosine in cosines[range(3), order]))

    @classmethod
    def to_ras(cls, grid: Grid) -> AxisTransform:
        """Return the transform to the closest canonical (RAS) orientation."""
        return cls.align_to(grid, np.eye(3))

    @classmethod
    def slices_last(cls, grid: Grid) -> AxisTransform:
        """Return the transform to RAS order, except that the thickest axis is last; among equals, the most superior.

        An axis too short to be in the image plane counts as the thickest, whatever its voxel size.
        """
        to_ras = cls.to_ras(grid)
        voxel_mm = np.where(np.less(grid.shape, MIN_PIXELS), np.inf, grid.voxel_mm)[list(to_ras.order)]
        slice_axis = 0 if voxel_mm[0] > MIN_THICKNESS_RATIO * voxel_mm[1] else 1
        slice_axis = slice_axis if voxel_mm[slice_axis] > MIN_THICKNESS_RATIO * voxel_mm[2] else 2
        axes = [*(axis for axis in range(3) if axis != slice_axis), slice_axis]
        return cls(tuple(to_ras.order[axis] for axis in axes), tuple(to_ras.flipped[axis] for axis in axes))

    @property
    def inverse(self) -> AxisTransform:
        order = tuple(self.order.index(axis) for axis in range(3))
        return AxisTransform(order, tuple(self.flipped[axis] for axis in order))

    def __call__[A: Array](self, array: A) -> A:
        xp = get_namespace(array)
        permuted = xp.moveaxis(array, [axis - 3 for axis in self.order], [-3, -2, -1])
        flipped_axes = [axis - 3 for axis in range(3) if self.flipped[axis]]
        return xp.flip(permuted, flipped_axes) if flipped_axes else permuted

    def transform_grid(self, grid: Grid) -> Grid:
        voxel_steps = grid.affine[:3, list(self.order)] * np.where(self.flipped, -1, 1)
        return _build_grid(tuple(grid.shape[axis] for axis in self.order), voxel_steps, grid.center, grid.space)


@dataclass(frozen=True, eq=False, repr=False)
class Volume:
    """A real 3D image and its position in world space. `numpy.asarray` returns its data.

    Attributes
    ----------
    data : numpy.ndarray
        The voxel values, of shape (x, y, z).
    affine : numpy.ndarray
        The (4, 4) matrix from voxel indices to RAS coordinates in mm.
    space : str or None
        The world space; see `Grid`.
    oriented : bool
        False if the directions of `affine` are a placeholder, so that left and right are unknown.
    description : str
        What the values are, for the ``descrip`` field of a NIfTI header.
    """

    data: np.ndarray
    affine: np.ndarray
    space: str | None = None
    _: KW_ONLY
    oriented: bool = True
    description: str = ""

    def __repr__(self) -> str:
        return f"<Volume {self.data.dtype}, {describe_grid(self.grid, oriented=self.oriented)}>"

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:  # noqa: FBT001
        return np.array(self.data, dtype=dtype, copy=copy)

    def _repr_png_(self) -> bytes:
        """Render the preview that Jupyter shows."""
        from ksurf.reporting.preview import render_volume_png

        return render_volume_png(self, oriented=self.oriented)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of `data`."""
        return self.data.shape

    @property
    def grid(self) -> Grid:
        """The shape and the position of the volume."""
        return Grid(self.data.shape, self.affine, self.space)

    def reorient(self, transform: AxisTransform) -> Volume:
        """Permute and reverse the array axes, and keep every voxel's position in world space.

        Parameters
        ----------
        transform : AxisTransform
            The new axis order and directions.

        Returns
        -------
        Volume
        """
        data = np.flip(self.data.transpose(transform.order), tuple(np.flatnonzero(transform.flipped)))
        if any(transform.flipped):
            data = data.copy(order="K")  # PyTorch rejects negative strides
        return replace(self, data=data, affine=transform.transform_grid(self.grid).affine)

    def to_nibabel(self) -> Nifti1Image:
        """Convert the volume to a nibabel image.

        Returns
        -------
        nibabel.Nifti1Image
            A copy of the data, with equal qform and sform in mm. If `oriented` is false, the header's description
            starts with ``ORIENTATION UNKNOWN``, which `ksurf.read` recognizes.
        """
        from ksurf.io.writers.nifti import build_nifti_image

        return build_nifti_image(self)

    def save(self, path: str | Path, *, force: bool = False) -> Path:
        """Write the volume atomically as one NIfTI-1 file.

        Parameters
        ----------
        path : str or pathlib.Path
            A name that ends in ``.nii`` or ``.nii.gz``. Missing directories are created.
        force : bool, default False
            Replace an earlier ksurf volume with other content. A file that ksurf did not write is never replaced.

        Returns
        -------
        pathlib.Path
            The path of the file.

        Raises
        ------
        KsurfError
            If `path` has another suffix, is not writable, or holds a file that may not be replaced.
        """
        from ksurf.io.writers.nifti import save_volume

        save_volume(self, Path(path), force=force)
        return Path(path)


def round_voxel_count(length: float) -> int:
    """Round a length in voxels; a half rounds up even when a header's float32 puts it just below."""
    return max(1, int(length + ROUNDING_OFFSET))


def format_dimensions(values: Iterable[float]) -> str:
    return " x ".join(f"{value:.4g}" for value in values)


def describe_grid(grid: Grid, *, oriented: bool = True) -> str:
    """Return a one-line summary, such as "112 x 136 x 40 voxels of 1.6 x 1.6 x 5 mm, LAS"."""
    with np.errstate(all="ignore"):  # a repr must also work for a singular affine
        orientation = grid.orientation if oriented else "orientation unknown"
    return f"{format_dimensions(grid.shape)} voxels of {format_dimensions(grid.voxel_mm)} mm, {orientation}"


def _build_grid(shape: tuple[int, ...], voxel_steps: np.ndarray, center: np.ndarray, space: str | None = None) -> Grid:
    """Build the grid around `center` whose axis i advances by column i of `voxel_steps`, in mm."""
    affine = np.eye(4)
    affine[:3, :3] = voxel_steps
    affine[:3, 3] = center - voxel_steps @ (np.array(shape) - 1) / 2
    return Grid(tuple(int(length) for length in shape), affine, space)


def get_other_axes(*axes: int) -> tuple[int, ...]:
    """Return the spatial axes, of 0 to 2, that are not among `axes`."""
    return tuple(axis for axis in range(3) if axis not in axes)
