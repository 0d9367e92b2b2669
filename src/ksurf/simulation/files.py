"""The output set of a simulation: its file names, and reading a scan back with its recorded geometry."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from ksurf.core.contrasts import UNKNOWN_CONTRAST
from ksurf.core.errors import KsurfError
from ksurf.core.geometry import Grid
from ksurf.core.sessions import MAX_FUSED_SCAN_COUNT
from ksurf.io.paths import get_stem
from ksurf.io.reading import read
from ksurf.outputs.identity import SourceIdentity
from ksurf.outputs.ownership import OutputSet, Ownership, compute_checksum
from ksurf.outputs.records import Record, read_record
from ksurf.scans.scan import Scan

# Each table maps roles, which are stored in the record, to suffixes. K-space formats are in order of preference.
KSPACE_SUFFIXES = {"kspace": ".npz", "ismrmrd": ".h5", "ismrmrd_mrd": ".mrd", "bart": ".cfl"}
SCAN_SUFFIXES = KSPACE_SUFFIXES | {"image": ".nii.gz", "uncompressed_image": ".nii"}
AUXILIARY_SUFFIXES = {
    "truth": "_truth.nii.gz",
    "brain_mask": "_truth_brainmask.nii.gz",
    "lesion_mask": "_truth_lesionmask.nii.gz",
    "record": "_simulation.json",
}
OUTPUT_SUFFIXES = SCAN_SUFFIXES | {"bart_header": ".hdr"} | AUXILIARY_SUFFIXES
LEGACY_SCAN_ROLES = ("kspace", "image", "uncompressed_image")  # those that ksurf 0.2.0 wrote

type AffineRow = tuple[float, float, float, float]


class ScanGeometry(msgspec.Struct, frozen=True):
    """The keys of NAME_simulation.json that give what a .cfl file lacks."""

    voxel_mm: tuple[float, float, float]
    affine: tuple[AffineRow, AffineRow, AffineRow, AffineRow]
    thickness_mm: float


def describe_geometry(scan: Scan) -> Record:
    """Return the keys of `ScanGeometry` for the record."""
    return {
        "voxel_mm": scan.grid.voxel_mm.tolist(),
        "affine": scan.grid.affine.tolist(),
        "thickness_mm": scan.thickness_mm,
    }


def resolve_scan_path(output: Path, stem: str) -> Path:
    """Return `output` if its suffix is a scan format that is written, and otherwise STEM.npz in that directory."""
    if _find_scan_role(output):
        return output
    if get_stem(output) != output.resolve().name and not output.is_dir():
        raise KsurfError(
            f"{output}: that format is not written. End the name in one of {', '.join(SCAN_SUFFIXES.values())}, "
            "or give a directory."
        )
    return output / f"{stem}.npz"


def get_session_role(role: str, index: int) -> str:
    """Return the role of the scan `index` of a session, in the format `role`."""
    return f"{role}_{index + 1}" if index else role


def create_simulation_output_set(
    scan_path: Path, source: SourceIdentity, inputs: tuple[Path, ...], *, force: bool
) -> OutputSet:
    scan_role = _find_scan_role(scan_path)
    names = {role: get_stem(scan_path) + suffix for role, suffix in OUTPUT_SUFFIXES.items()}
    for index, (role, suffix) in product(range(1, MAX_FUSED_SCAN_COUNT), SCAN_SUFFIXES.items()):
        names[get_session_role(role, index)] = f"{get_stem(scan_path)}_scan{index + 1}{suffix}"
    if scan_role:
        names[scan_role] = scan_path.name  # in the letter case that was given

    def infer_ownership(record: Record | None) -> Ownership:
        """Judge a record of ksurf 0.2.0, which names neither its subject nor the scan file that it describes."""
        if not record:
            return Ownership()
        scan_roles = [role for role in LEGACY_SCAN_ROLES if role == scan_role]
        return Ownership(frozenset([*scan_roles, *AUXILIARY_SUFFIXES]), is_same_source=False)

    return OutputSet(scan_path.parent, names, source, inputs, force, infer_ownership=infer_ownership)


def is_redundant_kspace_file(path: Path) -> bool:
    """Return whether `path` is simulated k-space whose output set has the same samples in a preferred format."""
    role = _find_scan_role(path)
    if role not in KSPACE_SUFFIXES or _read_scan_record(path) is None:
        return False
    suffixes = list(KSPACE_SUFFIXES.values())
    preferred_suffixes = suffixes[: suffixes.index(KSPACE_SUFFIXES[role])]
    return any(_read_scan_record(path.with_name(get_stem(path) + suffix)) for suffix in preferred_suffixes)


def read_with_recorded_geometry(path: Path, read_options: Mapping[str, Any]) -> Scan:
    """Read a scan with `read_options`. A simulated .cfl file takes its geometry and contrast from its record.

    BART's format stores no geometry, so the scan would otherwise be centered on the origin and not on its reference.
    """
    record = _read_scan_record(path) if _find_scan_role(path) == "bart" else None
    if record is None:
        return read(path, **read_options)
    try:
        geometry = msgspec.convert(record, ScanGeometry)
    except msgspec.ValidationError as error:
        raise KsurfError(f"{_get_record_path(path)}: the geometry is invalid ({error}). Simulate it again.") from error
    recorded_contrast = record.get("source_contrast" if record.get("contrast") == "unchanged" else "contrast")
    contrast = read_options.get("contrast") or recorded_contrast or UNKNOWN_CONTRAST
    scan = read(path, voxel_size=geometry.voxel_mm, thickness=geometry.thickness_mm, contrast=contrast)
    return replace(scan, grid=Grid(scan.grid.shape, np.array(geometry.affine)), oriented=True)


def _find_scan_role(path: Path) -> str | None:
    return next((role for role, suffix in SCAN_SUFFIXES.items() if path.name.lower().endswith(suffix)), None)


def _get_record_path(scan_path: Path) -> Path:
    return scan_path.with_name(get_stem(scan_path) + AUXILIARY_SUFFIXES["record"])


def _read_scan_record(scan_path: Path) -> Record | None:
    """Return the record of the simulation that wrote `scan_path`; None if there is none, or the file has changed."""
    record = read_record(_get_record_path(scan_path))
    checksums = record.get("checksums") if record else None
    if not isinstance(checksums, dict) or not scan_path.is_file():
        return None
    return record if checksums.get(_find_scan_role(scan_path)) == compute_checksum(scan_path) else None
