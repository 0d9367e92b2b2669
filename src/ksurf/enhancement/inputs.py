"""Conversion of the arguments of `enhance` to a `Scan`, a target `Grid` and options, without PyTorch."""

from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Unpack

from nibabel.spatialimages import SpatialImage

from ksurf.core.enhance_options import EnhanceOptions
from ksurf.core.errors import KsurfError
from ksurf.core.geometry import Grid, Volume
from ksurf.io.axes import parse_resolution
from ksurf.io.contrast_detection import CONTRAST_CONFLICT, ContrastEvidence, detect_contrast
from ksurf.io.read_options import ReadKeywords
from ksurf.io.readers.nifti import read_grid
from ksurf.io.reading import from_array, read
from ksurf.scans.scan import Scan

type ScanLike = Scan | Volume | SpatialImage | str | Path
type GridLike = Grid | Volume | SpatialImage | str | Path

BIDS_ROOT_PATTERNS = ("dataset_description.json", "sub-*/anat/sub-*.nii*", "sub-*/ses-*/anat/sub-*.nii*")


def parse_enhance_options(
    *, keep_contrast: bool, resolution: str | Sequence[float] | None = None, repair: bool = True
) -> EnhanceOptions:
    return EnhanceOptions(
        keep_contrast=bool(keep_contrast), resolution=parse_resolution(resolution), repair=bool(repair)
    )


def load_scan(source: ScanLike, **read_options: Unpack[ReadKeywords]) -> Scan:
    """Return `source` as a `Scan`, reading it if necessary. A `Scan` accepts no read option but `contrast`."""
    if isinstance(source, Scan):
        contrast = read_options.pop("contrast", None)
        if read_options:
            raise TypeError(f"a Scan has been read already, so pass {', '.join(read_options)} to ksurf.read instead.")
        return source if contrast is None else _override_contrast(source, contrast)
    if isinstance(source, Volume):
        if not source.oriented:
            read_options["unknown_orientation"] = True
        scan = from_array(source.data, affine=source.affine, **read_options)
        is_same_frame = scan.source.orientation_source == "header" and (scan.grid.affine == source.affine).all()
        return replace(scan, grid=replace(scan.grid, space=source.space)) if is_same_frame else scan
    if isinstance(source, str | PathLike):
        reject_bids_root(Path(source))
    elif not isinstance(source, SpatialImage):
        raise TypeError(
            f"scan must be a Scan, a path, a nibabel image or a Volume, got {type(source).__name__}. "
            "Convert an array with ksurf.from_array(data, ...)."
        )
    return read(source, **read_options)


def _override_contrast(scan: Scan, text: str) -> Scan:
    """Return `scan` as `read` gives it with `contrast=text`."""
    contrast = detect_contrast(ContrastEvidence(), scan.source.stem, text)
    assumptions = tuple(assumption for assumption in scan.source.assumptions if assumption != CONTRAST_CONFLICT)
    source = replace(scan.source, assumptions=assumptions, contrast_source=contrast.source, other_contrast=None)
    return replace(scan, contrast=contrast.name, source=source)


def load_target_grid(like: GridLike | None) -> Grid | None:
    if like is None or isinstance(like, Grid):
        return like
    if isinstance(like, Volume):
        return like.grid
    if isinstance(like, str | PathLike | SpatialImage):
        return read_grid(like)
    raise TypeError(f"like must be a Grid, a Volume, a path or a nibabel image, got {type(like).__name__}.")


def get_target_grid_path(like: GridLike | None) -> Path | None:
    """Return the file that `like` came from, if any, which no output may replace."""
    path = like.get_filename() if isinstance(like, SpatialImage) else like
    return Path(path) if isinstance(path, str | PathLike) else None


def reject_bids_root(path: Path) -> None:
    """Raise if `path` is the root of a BIDS data set, which would otherwise be searched for DICOM files."""
    if path.is_dir() and any(any(path.glob(pattern)) for pattern in BIDS_ROOT_PATTERNS):
        raise KsurfError(
            f"{path} is a BIDS data set, not one scan. Run `ksurf bids {path} {path / 'derivatives' / 'ksurf'} "
            "participant`, or call ksurf.bids in Python."
        )
