"""Subject-level training, calibration and test splits of a directory of high-field scans."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from itertools import compress
from pathlib import Path

import numpy as np

from ksurf.core.errors import KsurfError
from ksurf.core.threads import map_in_threads
from ksurf.datasets.discovery import find_subjects
from ksurf.datasets.names import get_file_contrast, get_person_key
from ksurf.datasets.scalp import transfer_scalp
from ksurf.datasets.subjects import Subject, load_subject

HELD_OUT_FRACTION = 0.2
BIDS_SUBJECT = re.compile(r"sub-[a-z0-9]+", re.IGNORECASE)
HCP_SUBJECT = re.compile(r"\d{6}")


def split_subjects(directory: Path, *, all_contrasts: bool = False) -> tuple[list[Path], list[Path]]:
    """Return the files for training, and those for validation and calibration.

    Subdirectories named `train` and `calibration` define the split, and one named `test` is never read.
    Otherwise a fifth of the subjects is held out. T2w and FLAIR files are included only with `all_contrasts`.
    """
    subdirectories = _list_subdirectories(directory)
    excluded = {subdirectories[name] for name in ("test", "calibration") if name in subdirectories}
    paths = find_subjects(subdirectories.get("train", directory), all_contrasts=all_contrasts)
    paths = [path for path in paths if excluded.isdisjoint(path.parents)]
    if "calibration" in subdirectories and paths:
        held_out_paths = find_subjects(subdirectories["calibration"], all_contrasts=all_contrasts)
        _check_disjoint_persons(paths, held_out_paths)
        return paths, held_out_paths
    return _hold_out_subjects(paths, directory)


def split_with_test(directory: Path) -> tuple[list[Path], list[Path], list[Path]]:
    """Return `split_subjects`, and the files of the subdirectory `test` or else of a further fifth of the subjects."""
    training_paths, held_out_paths = split_subjects(directory)
    if test_directory := _list_subdirectories(directory).get("test"):
        return training_paths, held_out_paths, find_subjects(test_directory)
    training_paths, test_paths = _hold_out_subjects(training_paths, directory)
    return training_paths, held_out_paths, test_paths


def assign_subject_indices(paths: Sequence[Path]) -> np.ndarray:
    """Return a subject index from 0 for each file.

    A BIDS `sub-` label, an HCP subject directory or a prefix that several contrasts share groups files.
    """
    common_part_count = _count_common_parts(paths)
    labels = [_get_subject_label(path, common_part_count) for path in _find_first_scans(paths)]
    return np.unique(labels, return_inverse=True)[1]


def select_subjects(paths: Sequence[Path], count: int) -> list[Path]:
    """Return the files of `count` subjects that are evenly spaced in sorted order; all files if `count` is 0."""
    if not count:
        return list(paths)
    subject_indices = assign_subject_indices(paths)
    selected_indices = np.rint(np.linspace(0, subject_indices.max(), count))
    return list(compress(paths, np.isin(subject_indices, selected_indices)))


def load_subjects(
    paths: Sequence[Path], voxel_mm: float, on_file: Callable[[], None] = lambda: None, *, transfer_scalps: bool = True
) -> list[Subject]:
    """Load subjects. If `transfer_scalps` is true, warp a donor's scalp onto each skull-stripped subject.

    The donors are those of `paths` that have a scalp, and are T1w or have the recipient's contrast. `on_file` is called
    twice for each file, to report progress. The result does not depend on the number of threads.
    """
    subjects = map_in_threads(partial(load_subject, voxel_mm=voxel_mm), paths, on_file)
    donors = [subject for subject in subjects if subject.has_scalp] if transfer_scalps else []

    def add_missing_scalp(index: int) -> Subject:
        subject = subjects[index]
        candidates = [donor for donor in donors if donor.contrast in ("T1w", subject.contrast)]
        if candidates and not subject.has_scalp:
            subjects[index] = transfer_scalp(subject, candidates[index % len(candidates)])  # frees the original
        return subjects[index]

    return map_in_threads(add_missing_scalp, range(len(subjects)), on_file)


def _find_first_scans(paths: Sequence[Path]) -> list[Path]:
    """Return for each file the first in sorted order of its person's files, if those have several contrasts.

    Files of one contrast stay separate, as a prefix can also name a study (site1_T1w_001, site1_T1w_002).
    """
    groups = defaultdict(list)
    for path in paths:
        groups[get_person_key(path)].append(path)
    first_scans = {key: min(group) for key, group in groups.items() if len(set(map(get_file_contrast, group))) > 1}
    return [first_scans.get(get_person_key(path), path) for path in paths]


def _check_disjoint_persons(training_paths: Sequence[Path], held_out_paths: Sequence[Path]) -> None:
    """Raise if one person's contrasts are divided between the splits. Equal names alone can be of two persons."""
    training_scans: dict[str, dict[str, Path]] = defaultdict(dict)
    for path in training_paths:
        training_scans[get_person_key(path)[-1]][get_file_contrast(path)] = path
    for path in held_out_paths:
        name = get_person_key(path)[-1]
        scans = training_scans[name]
        if name and scans and get_file_contrast(path) not in scans:
            raise KsurfError(
                f"{min(scans.values())} and {path} are named as scans of one person, but only one is for calibration. "
                "Move them to the same directory, or rename one."
            )


def _list_subdirectories(directory: Path) -> dict[str, Path]:
    """Return the subdirectories by their lowercase names."""
    if not directory.is_dir():
        raise KsurfError(f"{directory}: there is no such directory. Give a directory of high-field .nii.gz files.")
    return {path.name.lower(): path for path in directory.iterdir() if path.is_dir()}


def _count_common_parts(paths: Sequence[Path]) -> int:
    count = 0
    for parts in zip(*(path.parts for path in paths), strict=False):
        if len(set(parts)) > 1:
            break
        count += 1
    return count


def _get_subject_label(path: Path, common_part_count: int) -> str:
    if match := BIDS_SUBJECT.match(path.name):
        return match[0].lower()
    directory_names = path.parts[common_part_count:-1]
    return next((name for name in directory_names if HCP_SUBJECT.fullmatch(name)), str(path))


def _hold_out_subjects(paths: Sequence[Path], directory: Path) -> tuple[list[Path], list[Path]]:
    subject_indices = assign_subject_indices(paths)
    subject_count = len(set(subject_indices))
    if subject_count < 2:
        raise KsurfError(
            f"{directory}: training needs two subjects or more, as one is held out, got {subject_count}. Add scans."
        )
    held_out_count = max(1, round(HELD_OUT_FRACTION * subject_count))
    is_held_out = np.isin(subject_indices, np.random.default_rng(0).permutation(subject_count)[:held_out_count])
    return list(compress(paths, ~is_held_out)), list(compress(paths, is_held_out))
