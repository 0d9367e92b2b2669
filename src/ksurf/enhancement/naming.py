"""Output file naming. A result's stem depends on the set of inputs, never on their order."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path

from ksurf.core.errors import KsurfError
from ksurf.io.paths import get_stem
from ksurf.outputs.identity import compute_digest
from ksurf.outputs.records import RECORD_ROLE

RESULT_SUFFIXES = {
    "enhanced": "_enhanced.nii.gz",
    "uncertainty": "_uncertainty.nii.gz",
    "plain": "_plain.nii.gz",
    "preview": "_preview.png",
    "variance": "_variance.nii.gz",
    "segmentation": "_dseg.nii.gz",
    "kspace": "_kspace.npy",
    "report": "_report.html",
    "enhanced_dicom": "_enhanced_dicom",
    "uncertainty_dicom": "_uncertainty_dicom",
    RECORD_ROLE: ".json",
}
DEFAULT_ROLES = frozenset({"enhanced", "uncertainty", "plain", "preview", RECORD_ROLE})
MAX_STEM_BYTES = 200  # leaves room for a selection and a suffix in a file name of 255 bytes
PATH_DIGEST_LENGTH = 8
IMAGE_FILE_SUFFIX = re.compile(
    r"\.(nii|mgh|mgz|hdr|img|nrrd|nhdr|mha|mhd|mnc|dcm|npy|npz|mat|h5|cfl|png|jpe?g|tiff?)(\.gz)?$", re.IGNORECASE
)


def check_output_directory(directory: Path, example: str | None = None) -> None:
    """Raise if `directory` would be created with the name of an image file. `example` is a valid alternative."""
    if directory.is_dir() or not IMAGE_FILE_SUFFIX.search(directory.name):
        return
    if example is None:
        example = f'`folder="{directory.parent / IMAGE_FILE_SUFFIX.sub("", directory.name)}"`'
    raise KsurfError(
        f"{directory} is the name of an image file, but the output is a directory of several files. Give a directory, "
        f"as in {example}. In Python, result.enhanced.save(path) writes the enhanced image alone."
    )


def check_png_path(path: Path) -> None:
    if path.suffix.lower() != ".png":
        raise KsurfError(f"{path}: the preview is a PNG. Give a name that ends in .png.")


def select_roles(*, kspace: bool, dicom: bool, report: bool, variance: bool, segment: bool) -> frozenset[str]:
    """Return the default roles of a result, and the optional ones that were requested."""
    optional = {
        "kspace": kspace,
        "report": report,
        "variance": variance,
        "segmentation": segment,
        "enhanced_dicom": dicom,
        "uncertainty_dicom": dicom,
    }
    return DEFAULT_ROLES | {role for role, is_requested in optional.items() if is_requested}


def get_result_names(stem: str, selection: str | None = None) -> dict[str, str]:
    """Return the name of each file or directory that a result can have, by role."""
    if Path(stem).name != stem:
        raise KsurfError(f"`stem` must be a name without a directory, got {stem!r}. Give the directory as `folder`.")
    prefix = f"{stem}_{selection}" if selection else stem
    return {role: prefix + suffix for role, suffix in RESULT_SUFFIXES.items()}


def assign_stems(paths: Iterable[Path]) -> dict[Path, list[str]]:
    """Return for each distinct input its stem, followed by the longer stems that another run may have given it.

    Inputs with equal stems, in any letter case, are prefixed with as many parent directory names as distinguish them.
    Those in one directory also keep their format's suffix. A digest of the path resolves any remaining collision.
    """
    distinct_paths = {os.path.abspath(path): path for path in paths}
    groups = defaultdict(list)
    for path in distinct_paths.values():
        groups[get_stem(path).casefold()].append(path)
    stems: dict[Path, list[str]] = {}
    for group in groups.values():
        stems |= _qualify_stems(group)
    counts = Counter(candidates[0].casefold() for candidates in stems.values())
    for absolute_path, path in distinct_paths.items():
        stem = stems[path][0]
        if counts[stem.casefold()] > 1 and len(groups[get_stem(path).casefold()]) > 1:
            stems[path] = [f"{stem}_{compute_digest([absolute_path])[:PATH_DIGEST_LENGTH]}"]
    return {path: stems[path] for path in distinct_paths.values()}


def _qualify_stems(paths: list[Path]) -> dict[Path, list[str]]:
    """Choose the smallest number of parent directory names that best distinguishes `paths`, whose stems are equal."""
    parents = {path: Path(os.path.abspath(path)).parent for path in paths}
    sibling_counts = Counter(parents.values())
    candidates = {}
    for path, parent in parents.items():
        stem = path.name.replace(".", "-") if sibling_counts[parent] > 1 else get_stem(path)
        candidates[path] = _list_prefixed_stems(stem, parent)

    def get_stems_at_depth(depth: int) -> dict[Path, list[str]]:
        return {path: stems[min(depth, len(stems) - 1) :] for path, stems in candidates.items()}

    def count_distinct_stems(assignment: dict[Path, list[str]]) -> int:
        return len({stems[0].casefold() for stems in assignment.values()})

    depth_count = max(len(stems) for stems in candidates.values())
    return max(map(get_stems_at_depth, range(depth_count)), key=count_distinct_stems)


def _list_prefixed_stems(stem: str, parent: Path) -> list[str]:
    """Return `stem` prefixed with 0, 1, 2, ... names of its parent directories, up to `MAX_STEM_BYTES`."""
    stems = [stem]
    for name in reversed(parent.parts[1:]):
        prefixed_stem = f"{name}_{stems[-1]}"
        if len(os.fsencode(prefixed_stem)) > MAX_STEM_BYTES:
            break
        stems.append(prefixed_stem)
    return stems
