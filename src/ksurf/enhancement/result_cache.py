"""The result cache: a saved result is reused while its fingerprint matches and its files have their checksums.

There is no separate store. The cache entry of a scan is the JSON record in its output directory.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import fields
from pathlib import Path

from ksurf.core.enhance_options import EnhanceOptions
from ksurf.core.geometry import Grid
from ksurf.core.provenance import ResultRecord, decode_result_record
from ksurf.core.version import __version__
from ksurf.outputs.identity import compute_digest
from ksurf.outputs.ownership import OutputSet, compute_checksum
from ksurf.outputs.records import Record, read_record
from ksurf.scans.scan import Scan

# Further JSON content by role. That of the role "record" is merged into the result's record.
type Sidecars = Mapping[str, Record]


def compute_fingerprint(
    scans: Sequence[Scan], target_grid: Grid | None, model_sha256: str, options: EnhanceOptions, sidecars: Sidecars
) -> str:
    """Return the key of the result cache: a hash of all that determines a result.

    Each scan counts as it was read, with its read options but without file names or times.
    """
    parts: list[object] = [__version__, model_sha256, options, dict(sidecars)]
    if target_grid is not None:
        parts += vars(target_grid).values()
    for scan in scans:
        source = scan.source
        parts += [
            getattr(scan, field.name) for field in fields(scan) if field.name not in ("grid", "source", "repeats")
        ]
        if scan.repeats is not None:
            parts += [scan.repeats.data, scan.repeats.mask]
        parts += [*vars(scan.grid).values(), source.layout, source.assumptions]
        parts += [source.contrast_source, source.other_contrast]
        if source.dicom is not None:  # derived series repeat this header
            parts.append(list(source.dicom.elements()))  # unparsed, as parsing warns of odd values by quoting them
    return compute_digest(parts)


def find_cached_record(result_set: OutputSet, roles: Collection[str], fingerprint: str) -> ResultRecord | None:
    """Look up the result cache. Return the record if it has `fingerprint`, covers `roles` and its files are intact."""
    record = decode_result_record(result_set.read_record())
    if record is None or not result_set.get_current_roles(fingerprint) >= set(roles):
        return None
    return record if has_intact_files(record, result_set.directory, result_set.names) else None


def read_result_record(path: Path) -> ResultRecord | None:
    """Return the record at `path`, or None if the file is missing or is not a complete result record."""
    return decode_result_record(read_record(path))


def has_intact_files(record: ResultRecord, directory: Path, names: Mapping[str, str]) -> bool:
    try:
        return all(compute_checksum(directory / names[role]) == value for role, value in record.checksums.items())
    except (OSError, KeyError):
        return False
