"""The NIfTI-1 writer, and the markers in the `descrip` field by which ksurf recognizes its own volumes."""

from pathlib import Path

import nibabel as nib
import numpy as np
from isal import igzip

from ksurf.core.errors import KsurfError
from ksurf.core.geometry import MAX_SHEAR_MM, Volume
from ksurf.io.readers.nifti_files import open_image_file
from ksurf.outputs.atomic import atomic_output

UNKNOWN_ORIENTATION_MARKER = "ORIENTATION UNKNOWN"
DESCRIPTION_PREFIX = "ksurf: "
# The `descrip` field of each volume of a result, by its role.
DESCRIPTIONS = {
    "enhanced": "ksurf: synthetic image, not for diagnosis",
    "uncertainty": "ksurf: standard deviation of the result",
    "plain": "ksurf: the scan with no network",
    "variance": "ksurf: variance among the members",
    "segmentation": "ksurf: tissue labels, not for diagnosis",
}
SIMULATED_SCAN_DESCRIPTION = "ksurf: simulated low-field scan"  # followed by the contrast, if it is known
COMPRESSION_LEVEL = 1
DTYPE_SUBSTITUTES = {"bool": "uint8", "float16": "float32"}  # for the types that NIfTI lacks


def build_nifti_image(volume: Volume, description: str | None = None, *, copy: bool = True) -> nib.Nifti1Image:
    """Build an image with equal qform and sform, whose code is `volume.space`, and no other field of an input's header.

    A qform cannot represent a sheared grid, so there it is marked as unset. `description` defaults to the volume's.
    Without `copy`, the image may share the volume's array.
    """
    dtype = np.dtype(DTYPE_SUBSTITUTES.get(volume.data.dtype.name, volume.data.dtype))
    image = nib.Nifti1Image(np.array(volume.data, dtype, order="F", copy=copy or None), None, dtype=dtype)
    grid = volume.grid
    code = (volume.space or "scanner") if volume.oriented else "aligned"
    if grid.shear_mm > MAX_SHEAR_MM:
        image.set_qform(grid.affine, code="unknown")
    else:
        image.set_qform(grid.affine if grid.is_orthogonal else grid.orthogonalize().affine, code=code)
    image.set_sform(grid.affine, code=code)
    image.header.set_xyzt_units("mm")
    if description is None:
        description = volume.description
    if not volume.oriented:
        description = f"{UNKNOWN_ORIENTATION_MARKER}; {description}"
    image.header["descrip"] = description.encode("ascii", errors="replace")
    return image


def write_volume(volume: Volume, path: Path, description: str | None = None) -> None:
    """Write `volume` to a staging path, without an ownership check. Equal volumes give equal bytes."""
    image = build_nifti_image(volume, description, copy=False)
    with path.open("wb") as file:
        is_compressed = path.suffix.lower() == ".gz"
        with igzip.IGzipFile("", "wb", COMPRESSION_LEVEL, file, mtime=0) if is_compressed else file as stream:
            image.to_stream(stream)


def save_volume(volume: Volume, path: Path, *, force: bool) -> None:
    """Write `volume` atomically. A single file has no record, so its `descrip` field shows whether ksurf wrote it."""
    if not path.name.lower().endswith((".nii", ".nii.gz")):
        raise KsurfError(f"{path}: a volume is saved as NIfTI. Give a name that ends in .nii or .nii.gz.")
    description = DESCRIPTION_PREFIX + (volume.description.removeprefix(DESCRIPTION_PREFIX) or "volume")

    def find_superseded(staging_directory: Path) -> list[Path]:
        _check_replaceable(path, staging_directory / path.name, force=force)
        return []  # the rename replaces the file in one step

    with atomic_output(path.parent, find_superseded) as staging_directory:
        write_volume(volume, staging_directory / path.name, description)


def read_description(path: Path) -> str:
    """Return the `descrip` field without the orientation marker, or "" if `path` is not a valid NIfTI file."""
    try:
        description = open_image_file(path).description if path.is_file() else ""
    except KsurfError:
        return ""
    return description.removeprefix(f"{UNKNOWN_ORIENTATION_MARKER}; ")


def _check_replaceable(path: Path, staged_path: Path, *, force: bool) -> None:
    if not path.exists(follow_symlinks=False):
        return
    if not read_description(path).startswith(DESCRIPTION_PREFIX):
        raise KsurfError(f"the output path {path} exists and is not a ksurf volume. Move it, or choose another path.")
    if not force and path.read_bytes() != staged_path.read_bytes():
        raise KsurfError(f"{path} holds another ksurf volume. Choose another path, or replace it with `force=True`.")
