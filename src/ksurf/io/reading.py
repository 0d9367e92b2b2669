"""Reading a scan from a file, a nibabel image or an array. PyTorch is not imported, so bad input fails fast."""

from pathlib import Path
from typing import Unpack

import numpy as np
from nibabel.spatialimages import SpatialImage

from ksurf.core.errors import KsurfError, prefix_errors
from ksurf.io.format_detection import add_auxiliary_arrays, read_raw_array
from ksurf.io.paths import get_stem
from ksurf.io.raw_array import RawArray
from ksurf.io.read_options import ReadKeywords, ReadOptions, expose_read_options
from ksurf.io.readers.nibabel_images import describe_input, find_input_path
from ksurf.io.scan_builder import build_scan
from ksurf.io.series import Series
from ksurf.scans.scan import SPATIAL_AXES, Scan


@expose_read_options
def read(path: str | Path | SpatialImage, **read_options: Unpack[ReadKeywords]) -> Scan:
    """Read a scan in any supported format.

    The keyword arguments are the read options. They supply what the file lacks, or override its header.

    Parameters
    ----------
    path : str, pathlib.Path or nibabel image
        A file, a directory, or a NIfTI-1, NIfTI-2 or MGH image, which is validated as a file is. An image from
        ``nibabel.load`` with unmodified voxel values keeps the stem and the sidecars of its file.
    axes : str or sequence of str, optional
        The names of the array's axes in order, from x, y, z, coil, repeat and complex, such as ``"coil,x,y,z"``.
        If the file has no orientation, x, y and z point right, anterior and superior, and a minus reverses one.
        A header's orientation is kept, unless an axis has a + or - and the signs contradict the header.
    fourier : str, optional
        The axes that are in k-space, such as ``"xy"``, or ``"none"`` for an image.
    voxel_size : str or sequence of float, optional
        The voxel size in mm along x, y and z.
    fov : str or sequence of float, optional
        The image's field of view in mm along x, y and z, without oversampling. An alternative to `voxel_size`.
    mask : str, pathlib.Path or numpy.ndarray, optional
        The sampling mask: 1 where a sample was acquired. By default, samples that are exactly 0 were not acquired.
    thickness : float, optional
        The slice thickness in mm, if it differs from the slice spacing.
    select : str or int, optional
        The series, variable or volume to read, if the input holds several.
    trajectory : str, pathlib.Path or numpy.ndarray, optional
        The k-space coordinates of non-Cartesian samples, in cycles per field of view.
    unknown_orientation : bool, default False
        Mark the axis directions as unreliable.
    xform : {"qform", "sform"}, optional
        The transform to use if those of a NIfTI header conflict.
    any_body_part : bool, default False
        Accept a scan that is labeled as another body part than the head.
    contrast : str, optional
        "T1w", "T2w", "FLAIR" or "unknown", in any letter case; the "w" is optional. By default it is detected from the
        header, the sidecars and the file name, and is unknown if they do not state it or if they conflict.

    Returns
    -------
    Scan
        The validated scan, with data of shape (coil, x, y, z).

    Raises
    ------
    KsurfError
        If the input is missing, damaged, ambiguous or over a limit, or if it needs an option that is not given.
    TypeError
        If a keyword is not a read option, or `path` is neither a path nor a nibabel image.
    """
    options = ReadOptions.from_keywords(read_options)
    with prefix_errors(describe_input(path)), np.errstate(all="ignore"):  # a damaged header raises, and does not warn
        raw = read_raw_array(path, options)
        input_path = find_input_path(path)
        if input_path is None:
            return build_scan(raw, options)
        return build_scan(raw, options, get_stem(input_path), (input_path,))


def read_series(path: Path, series: Series, options: ReadOptions) -> Scan:
    """Read one series that `list_series` found in the DICOM study `path`."""
    from ksurf.io.readers.dicom.reader import read_dicom  # pydicom is slow to import

    with prefix_errors(path), np.errstate(all="ignore"):
        return build_scan(
            add_auxiliary_arrays(read_dicom(path, options, series), options), options, get_stem(path), (path,)
        )


@expose_read_options
def from_array(data: np.ndarray, *, affine: np.ndarray | None = None, **read_options: Unpack[ReadKeywords]) -> Scan:
    """Create a scan from an array in memory.

    Parameters
    ----------
    data : numpy.ndarray
        An image or k-space, real or complex, in the axis order that `axes` names.
    affine : numpy.ndarray, optional
        The voxel-to-RAS matrix in mm, of shape (4, 4), which has the role of a file's header. Without it, `axes`
        and one of `voxel_size` and `fov` are required.
    **read_options
        The read options; see `ksurf.read`. A complex array requires `fourier`.

    Returns
    -------
    Scan
        The validated scan, with a copy of the data of shape (coil, x, y, z).

    Raises
    ------
    KsurfError
        If the array is invalid or over a limit, or if it needs an option that is not given.
    TypeError
        If a keyword is not a read option.
    """
    options = ReadOptions.from_keywords(read_options)
    raw = RawArray("array", np.asarray(data))
    with prefix_errors("the array"):
        if affine is not None:
            if np.shape(affine) != (4, 4):
                raise KsurfError(f"`affine` has shape {np.shape(affine)}. Give a 4 x 4 voxel-to-RAS matrix.")
            raw.affine = np.array(affine, float)
            raw.axes = SPATIAL_AXES
        return build_scan(add_auxiliary_arrays(raw, options), options)
