"""The JSON sidecars of a NIfTI image: the one with its stem, and those of the BIDS inheritance principle."""

import json
import os
import re
import time
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

from ksurf.core.diagnostics import Diagnostic
from ksurf.io.contrast_detection import ContrastEvidence
from ksurf.io.paths import get_stem

MAX_SIDECAR_BYTES = 2**24
MAX_SEQUENCE_SECONDS = 1e5
MTIME_RESOLUTION_SECONDS = 2  # of the coarsest file systems
RECOVERED_KEYS = (
    "SliceThickness",
    "ImageType",
    "ComplexImageComponent",
    "Units",
    "BodyPart",
    "BodyPartExamined",
    "SkullStripped",
    "SeriesDescription",
    "ProtocolName",
)


@dataclass(frozen=True)
class Metadata:
    """The merged `values` of the sidecars at `paths`. `diagnostics` report invalid sidecars, and name no file."""

    values: dict[str, Any] = field(default_factory=dict)
    paths: list[Path] = field(default_factory=list)
    diagnostics: list[Diagnostic] = field(default_factory=list)


def read_metadata(image_path: Path, dataset_root: Path | None = None) -> Metadata:
    """Merge the sidecars that apply to an image; a more specific one overrides a more general one.

    `dataset_root` defaults to the BIDS root that `image_path` implies, if any. Sidecars are optional, so an
    invalid one gives a diagnostic and never an error. ksurf's own result records are not sidecars.
    """
    metadata = Metadata()
    for path in _find_sidecars(image_path, dataset_root):
        values, parse_error = _parse_sidecar(path)
        if "ksurf_version" in values:
            continue
        metadata.values.update(values)
        metadata.paths.append(path)
        if parse_error:
            consequence = f"Only {', '.join(values)} could be read from it." if values else "The file was ignored."
            message = f"An optional JSON sidecar is invalid ({parse_error}). {consequence}"
            metadata.diagnostics.append(Diagnostic("sidecar_invalid", message))
    return metadata


def extract_contrast_evidence(values: dict[str, Any]) -> ContrastEvidence:
    """Return what the sidecars' merged `values` state about the contrast. A value of the wrong type is ignored."""

    def get_texts(*keys: str) -> tuple[str, ...]:
        entries = [value if isinstance(value, list) else [value] for value in map(values.get, keys)]
        return tuple(text for entry in entries for text in entry if isinstance(text, str))

    def get_milliseconds(key: str) -> float:
        seconds = values.get(key)
        return 1000.0 * seconds if isinstance(seconds, int | float) and 0 < seconds < MAX_SEQUENCE_SECONDS else 0.0

    return ContrastEvidence(
        source="sidecar",
        labels=get_texts("SeriesDescription", "ProtocolName"),
        codes=get_texts("AcquisitionContrast", "ImageType"),
        scanning_sequence=tuple(re.findall("[A-Za-z]+", " ".join(get_texts("ScanningSequence")))),
        repetition_ms=get_milliseconds("RepetitionTime"),
        echo_ms=get_milliseconds("EchoTime"),
        inversion_ms=get_milliseconds("InversionTime"),
    )


def _find_sidecars(image_path: Path, dataset_root: Path | None) -> list[Path]:
    """Return the applicable JSON files, from the most general to the most specific."""
    stem = get_stem(image_path)
    absolute_path = _normalize_path(image_path)
    root = _find_dataset_root(absolute_path) if dataset_root is None else _normalize_path(dataset_root)
    if root is None or root not in absolute_path.parents:
        candidates = (image_path.with_name(stem + suffix) for suffix in (".json", ".JSON"))
        return [path for path in candidates if path.is_file()][:1]
    *entities, suffix = stem.casefold().split("_")
    directories = absolute_path.parents[: absolute_path.parents.index(root) + 1]
    sidecars = []
    for directory in reversed(directories):
        for path in _list_json_files(directory):
            *sidecar_entities, sidecar_suffix = path.stem.casefold().split("_")
            if sidecar_suffix == suffix and set(sidecar_entities) <= set(entities):
                sidecars.append(path)
    return sidecars


def _normalize_path(path: Path) -> Path:
    """Symbolic links stay unresolved: in a git-annex dataset they point out of the BIDS tree."""
    return Path(os.path.normpath(path.absolute()))


def _find_dataset_root(image_path: Path) -> Path | None:
    """Return ROOT for ROOT/sub-LABEL/[ses-LABEL/]DATATYPE/sub-LABEL_*."""
    subject = image_path.name.casefold().partition("_")[0]
    if not subject.startswith("sub-"):
        return None
    return next((parent.parent for parent in image_path.parents[1:3] if parent.name.casefold() == subject), None)


def _list_json_files(directory: Path) -> tuple[Path, ...]:
    """List a directory once per modification time, since a dataset's root has an entry for every subject."""
    try:
        mtime = directory.stat().st_mtime
        # A directory that was just modified can change again with no new modification time.
        is_recent = abs(time.time() - mtime) < MTIME_RESOLUTION_SECONDS
        if is_recent:
            return _scan_directory.__wrapped__(directory, mtime)
        return _scan_directory(directory, mtime)
    except OSError:
        return ()


@lru_cache(maxsize=64)
def _scan_directory(directory: Path, mtime: float) -> tuple[Path, ...]:
    """Return the JSON files, those with fewer entities first. `mtime` is only part of the cache key."""
    paths = [path for path in directory.iterdir() if path.suffix.lower() == ".json"]
    return tuple(sorted(paths, key=lambda path: (path.name.count("_"), path.name)))


def _parse_sidecar(path: Path) -> tuple[dict[str, Any], str | None]:
    """Return the sidecar's values and, if it is invalid, the reason."""
    try:
        if not path.is_file() or path.stat().st_size > MAX_SIDECAR_BYTES:
            return {}, f"not a regular file of at most {MAX_SIDECAR_BYTES // 2**20} MiB"
        content = path.read_bytes()
    except OSError as error:
        return {}, error.strerror or "not readable"
    try:
        values = json.loads(content)
    except json.JSONDecodeError as error:
        return _recover_values(content), f"syntax error in line {error.lineno}"
    except UnicodeDecodeError:
        return _recover_values(content), "not UTF-8"
    except (ValueError, RecursionError):
        return {}, "a value is too large or too deeply nested"
    return (values, None) if isinstance(values, dict) else ({}, "not a JSON object")


def _recover_values(content: bytes) -> dict[str, Any]:
    """Parse `RECOVERED_KEYS` one by one, so that an error in another field cannot hide a phase image."""
    text = content.decode(errors="replace")
    decoder = json.JSONDecoder(strict=False)
    values = {}
    for key in RECOVERED_KEYS:
        if match := re.search(rf'"{key}"\s*:\s*', text):
            with suppress(ValueError, RecursionError):
                value, end = decoder.raw_decode(text, match.end())
                if re.match(r'\s*(}|,\s*(["}]|$))', text[end:]):  # else truncated, or a decimal comma
                    values[key] = value
    return values
