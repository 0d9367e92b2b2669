"""Discovery of the anatomical scans of a BIDS data set, as jobs whose outputs have the names of BIDS derivatives."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from ksurf.core.errors import KsurfError
from ksurf.io.sidecars import read_metadata
from ksurf.outputs.records import RECORD_ROLE
from ksurf.workflows.batch.jobs import Job

SUFFIXES = {"t1w": "T1w", "t2w": "T2w", "flair": "FLAIR"}
IMAGE_NAME = re.compile(r"(?P<entities>sub-.+)_(?P<suffix>T1w|T2w|FLAIR)\.nii(\.gz)?", re.IGNORECASE)
NON_MAGNITUDE_PART = re.compile(r"_part-(phase|real|imag)(_|$)", re.IGNORECASE)
SURROGATE = re.compile(r"[\ud800-\udfff]")  # how Python represents the bytes of a file name that are not UTF-8
# The label of the entity `desc` and the extension, by role.
DERIVATIVE_FILES = {
    "enhanced": ("enhanced", ".nii.gz"),
    "uncertainty": ("uncertainty", ".nii.gz"),
    "preview": ("preview", ".png"),
    "report": ("report", ".html"),
    RECORD_ROLE: ("enhanced", ".json"),
    "uncertainty_sidecar": ("uncertainty", ".json"),
}
REQUIRED_ROLES = frozenset(DERIVATIVE_FILES) - {"report"}
SEGMENTATION_EXTENSIONS = {"segmentation": ".nii.gz", "segmentation_sidecar": ".json", "label_table": ".tsv"}
# Part of every fingerprint, so a change of wording marks the results of ksurf 0.2.0 as out of date.
SIDECAR_DESCRIPTIONS = {
    RECORD_ROLE: "A synthetic high-field-like image from ksurf. Not for diagnosis.",
    "uncertainty_sidecar": "The standard deviation of the enhanced image, in its units.",
    "segmentation_sidecar": "Tissue labels that ksurf predicted from the low-field scan. Not for diagnosis.",
}

type Labels = str | Iterable[str] | None


def find_jobs(
    dataset: Path,
    derivatives: Path,
    participant_labels: Labels = None,
    session_labels: Labels = None,
    *,
    report: bool = False,
    segment: bool = False,
) -> list[Job]:
    """Return one job for each T1w, T2w and FLAIR magnitude image of the selected participants and sessions."""
    if not dataset.is_dir():
        raise KsurfError(f"{dataset}: there is no such directory. Give the root of a BIDS data set.")
    roles = REQUIRED_ROLES.union(["report"] if report else (), SEGMENTATION_EXTENSIONS if segment else ())
    jobs: dict[str, Job] = {}
    for session in _select_sessions(dataset, participant_labels, session_labels):
        output_directory = derivatives / session.relative_to(dataset) / "anat"
        for path, name_match in _find_images(session):
            job = _create_job(path, name_match, dataset, output_directory, roles)
            key = str(job.record_path).casefold()
            if key in jobs:
                message = f"the results would be named like those of {jobs[key].source.name}. Keep one of the two."
                jobs[job.label] = replace(job, validation_error=message)
            else:
                jobs[key] = job
    if not jobs:
        raise KsurfError(
            f"{dataset}: no sub-*/[ses-*/]anat/ directory of the selection holds a T1w, T2w or FLAIR NIfTI file. "
            "Check the path and any labels."
        )
    return list(jobs.values())


def _select_sessions(dataset: Path, participant_labels: Labels, session_labels: Labels) -> list[Path]:
    """Return the directories that may hold `anat`. Without session labels, a subject's directory is one of them."""
    all_subjects = _list_directories(dataset, "sub-.+")
    subjects = all_subjects
    if labels := _parse_labels(participant_labels, "sub-"):
        subjects = _select_directories(all_subjects, labels, f"{dataset} has no participant", "participant_labels")
    if labels := _parse_labels(session_labels, "ses-"):
        # The labels are checked against the whole data set, since a selected participant may lack a session.
        all_sessions = [session for subject in all_subjects for session in _list_directories(subject, "ses-.+")]
        sessions = _select_directories(all_sessions, labels, f"{dataset} has no session", "session_labels")
        selected_subjects = set(subjects)
        return [session for session in sessions if session.parent in selected_subjects]
    sessions = []
    for subject in subjects:
        sessions += [subject, *_list_directories(subject, "ses-.+")]
    return sessions


def _parse_labels(labels: Labels, prefix: str) -> dict[str, str]:
    """Map case-folded directory names to the labels as given. Commas and spaces also separate labels."""
    text = labels if isinstance(labels, str) else " ".join(labels or ())
    return {prefix + label.casefold().removeprefix(prefix): label for label in re.findall(r"[^\s,]+", text)}


def _select_directories(
    directories: list[Path], labels: dict[str, str], error_prefix: str, parameter: str
) -> list[Path]:
    if missing_names := labels.keys() - {directory.name.casefold() for directory in directories}:
        raise KsurfError(f"{error_prefix} {labels[min(missing_names)]}. Check `{parameter}`.")
    return [directory for directory in directories if directory.name.casefold() in labels]


def _list_children(directory: Path) -> list[Path]:
    try:
        return sorted(directory.iterdir())
    except OSError as error:
        raise KsurfError(f"{directory} cannot be listed ({error.strerror}). Check its permissions.") from error


def _list_directories(parent: Path, pattern: str) -> list[Path]:
    children = _list_children(parent)
    return [child for child in children if re.fullmatch(pattern, child.name, re.IGNORECASE) and child.is_dir()]


def _find_images(session: Path) -> Iterator[tuple[Path, re.Match[str]]]:
    for anatomy_directory in _list_directories(session, "anat"):
        for path in _list_children(anatomy_directory):
            name_match = IMAGE_NAME.fullmatch(path.name)
            if name_match and not NON_MAGNITUDE_PART.search(name_match["entities"]):
                yield path, name_match


def _create_job(
    path: Path, name_match: re.Match[str], dataset: Path, output_directory: Path, roles: frozenset[str]
) -> Job:
    suffix = SUFFIXES[name_match["suffix"].lower()]
    names = get_derivative_names(name_match["entities"], suffix)
    job = Job(path.relative_to(dataset).as_posix(), path, output_directory, names, roles, group=suffix)
    if SURROGATE.search(job.label):
        return replace(job, validation_error="the file name is not valid UTF-8, which BIDS requires. Rename the file.")
    is_skull_stripped = read_metadata(path, dataset).values.get("SkullStripped") is True
    sidecars = {
        role: {"Description": description, "SkullStripped": is_skull_stripped, "Sources": [f"bids:raw:{job.label}"]}
        for role, description in SIDECAR_DESCRIPTIONS.items()
    }
    return replace(job, sidecars=sidecars)


def get_derivative_names(entities: str, suffix: str) -> dict[str, str]:
    """Return the file name for each role. An input with `desc-x` gives `desc-xEnhanced`, and `desc-xT1w_dseg`."""
    prefix, _, input_description = entities.partition("_desc-")
    names = {}
    for role, (label, extension) in DERIVATIVE_FILES.items():
        description = input_description + label.title() if input_description else label
        names[role] = f"{prefix}_desc-{description}_{suffix}{extension}"
    for role, extension in SEGMENTATION_EXTENSIONS.items():
        names[role] = f"{prefix}_desc-{input_description}{suffix}_dseg{extension}"
    return names
