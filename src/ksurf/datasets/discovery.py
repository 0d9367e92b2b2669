"""File discovery: high-field subjects, references, and the scan or result that belongs to each reference."""

import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from ksurf.core.errors import KsurfError, prefix_errors
from ksurf.core.sessions import check_fused_scan_count
from ksurf.datasets.brain_masks import NIFTI_SUFFIX, is_mask_name
from ksurf.datasets.names import get_file_contrast
from ksurf.io.paths import SUFFIX_PATTERN, get_stem

UNSUPPORTED_CONTRAST_NAME = re.compile(r"_(PDw|bold|dwi)\.nii", re.IGNORECASE)
SIMULATED_REFERENCE_STEM = re.compile(r"_truth$", re.IGNORECASE)
AUXILIARY_STEM = re.compile(r"^\.|mask$|[_-](truth|plain|variance|dseg)$", re.IGNORECASE)
UNCERTAINTY_STEM = re.compile(r"[_-]uncertainty(_|$)", re.IGNORECASE)
CONTRAST_TOKENS = {"t1w", "t2w", "flair"}


def find_subjects(directory: Path, *, all_contrasts: bool = False) -> list[Path]:
    """Return the T1w NIfTI files below `directory`, and with `all_contrasts` also the T2w and FLAIR files."""
    paths = [path for path in _list_nifti_images(directory) if not UNSUPPORTED_CONTRAST_NAME.search(path.name)]
    if not paths:
        raise KsurfError(f"{directory}: no NIfTI scans are there. Give a directory of high-field .nii.gz files.")
    paths = [path for path in paths if all_contrasts or get_file_contrast(path) == "T1w"]
    if not paths:
        raise KsurfError(f"{directory}: all scans there are named as T2w or FLAIR, but this needs T1w. Add T1w scans.")
    return paths


def has_t2w_or_flair(directory: Path) -> bool:
    return any(get_file_contrast(path) != "T1w" for path in _list_nifti_images(directory))


def find_references(location: Path) -> dict[str, Path]:
    """Return the references at `location` by name. If some are named NAME_truth, as `simulate` writes, only those."""
    paths = _list_nifti_images(location)
    paths = [path for path in paths if SIMULATED_REFERENCE_STEM.search(get_stem(path))] or paths
    if not paths:
        raise KsurfError(f"{location}: no NIfTI references are there. Give a directory of high-field .nii.gz files.")
    references: dict[str, Path] = {}
    folded_names = set()
    for path in paths:
        name = SIMULATED_REFERENCE_STEM.sub("", get_stem(path))
        if name.casefold() in folded_names:
            raise KsurfError(f"{location}: two references have the name {name}. Rename one.")
        folded_names.add(name.casefold())
        references[name] = path
    return references


def match_files(
    names: Iterable[str],
    directory: Path,
    *,
    uncertainty: bool = False,
    is_redundant: Callable[[Path], bool] = lambda _: False,
) -> dict[str, Path]:
    """Return the image or scan of each reference name or, with `uncertainty`, the uncertainty maps that exist.

    Where several files match one name, those for which `is_redundant` is true are ignored.
    """
    candidates = _group_files(names, directory, uncertainty=uncertainty)
    matches = {}
    for name, paths in candidates.items():
        preferred = [path for path in paths if "enhanced" in path.name.lower()] or paths
        if len(preferred) > 1:
            preferred = [path for path in preferred if not is_redundant(path)]
        if len(preferred) > 1:
            raise KsurfError(
                f"{directory}: both {preferred[0].name} and {preferred[1].name} match {name}. Keep only one there."
            )
        if preferred:
            matches[name] = preferred[0]
        elif not uncertainty:
            raise KsurfError(
                f"{directory}: no file there is named after the reference {name}. Add one, such as {name}.nii.gz."
            )
    return matches


def match_sessions(names: Iterable[str], directory: Path) -> dict[str, list[Path]]:
    """Return all scans that are named after each reference, sorted by name."""
    sessions = _group_files(names, directory, uncertainty=False)
    for name, paths in sessions.items():
        with prefix_errors(f"{directory}, scans of {name}"):
            check_fused_scan_count(len(paths))
    return sessions


def _group_files(names: Iterable[str], directory: Path, *, uncertainty: bool) -> dict[str, list[Path]]:
    reference_tokens = {name: _tokenize_name(name) for name in names}
    candidates: dict[str, list[Path]] = {name: [] for name in reference_tokens}
    for path in _list_files(directory):
        if _is_image_or_scan(path) and bool(UNCERTAINTY_STEM.search(get_stem(path))) == uncertainty:
            name = _find_closest_reference(path, reference_tokens)
            if name is not None:
                candidates[name].append(path)
    return candidates


def _list_files(location: Path) -> list[Path]:
    """Return the paths below the directory `location` that are not hidden, or the file `location` itself."""
    if not location.exists():
        raise KsurfError(f"{location}: there is no such file or directory. Check the path.")
    paths = sorted(location.rglob("*")) if location.is_dir() else [location]
    return [path for path in paths if not any(part.startswith(".") for part in path.relative_to(location).parts)]


def _list_nifti_images(location: Path) -> list[Path]:
    return [path for path in _list_files(location) if NIFTI_SUFFIX.search(path.name) and not is_mask_name(path)]


def _is_image_or_scan(path: Path) -> bool:
    if not SUFFIX_PATTERN.search(path.name) or path.suffix.lower() == ".hdr":
        return False
    return not AUXILIARY_STEM.search(get_stem(path)) and not is_mask_name(path)


def _tokenize_name(name: str) -> list[str]:
    return re.split(r"[_. ]+", name.casefold())


def _count_matching_tokens(reference_tokens: list[str], file_tokens: list[str]) -> int:
    """Return the number of `reference_tokens` if they are a subsequence of `file_tokens`, and otherwise 0.

    The reference's contrast is ignored if the file names none.
    """
    required_tokens = reference_tokens
    if not CONTRAST_TOKENS & set(file_tokens):
        required_tokens = [token for token in reference_tokens if token not in CONTRAST_TOKENS]
    remaining_tokens = iter(file_tokens)
    return len(required_tokens) if all(token in remaining_tokens for token in required_tokens) else 0


def _find_closest_reference(path: Path, reference_tokens: Mapping[str, list[str]]) -> str | None:
    file_tokens = _tokenize_name(get_stem(path))
    counts = {name: _count_matching_tokens(tokens, file_tokens) for name, tokens in reference_tokens.items()}
    max_count = max(counts.values(), default=0)
    if max_count == 0:
        return None
    closest_names = [name for name, count in counts.items() if count == max_count]
    if len(closest_names) > 1:
        raise KsurfError(
            f"{path}: the name matches both {closest_names[0]} and {closest_names[1]}. "
            "Include the whole name of one reference."
        )
    return closest_names[0]
