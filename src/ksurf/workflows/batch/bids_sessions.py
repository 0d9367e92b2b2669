"""Grouping of the scans of a BIDS data set into sessions of one contrast, which `--fuse` makes one job each."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

from ksurf.core.sessions import MAX_FUSED_SCAN_COUNT
from ksurf.workflows.batch.bids_dataset import IMAGE_NAME, get_derivative_names
from ksurf.workflows.batch.jobs import Job

FUSED_DESCRIPTION = "fused"
# Scans that differ in one of these entities have another contrast, or are computed from the same measurement.
SEPARATING_ENTITIES = frozenset({"sub", "ses", "ce", "rec", "echo", "flip", "inv", "mt", "desc"})


def fuse_jobs(jobs: Sequence[Job]) -> list[Job]:
    """Replace the jobs of each session and contrast by one. A scan that has no partner keeps its job."""
    return [fused for fused, _ in _group_jobs(jobs)]


def select_started_jobs(jobs: Sequence[Job], is_started: Callable[[Job], bool]) -> list[Job]:
    """Return the fused jobs that were run, and the single ones, except those that only a fused job has covered."""
    selected = []
    for fused, members in _group_jobs(jobs):
        if len(members) > 1 and is_started(fused):
            selected += [fused, *filter(is_started, members)]
        else:
            selected += members
    return selected


def _group_jobs(jobs: Sequence[Job]) -> list[tuple[Job, list[Job]]]:
    groups = defaultdict(list)
    for job in jobs:
        entities = [entity for entity in _list_entities(job) if entity.partition("-")[0] in SEPARATING_ENTITIES]
        groups[job.label if job.validation_error else (job.output_directory, job.group, *entities)].append(job)
    return [(members[0] if len(members) == 1 else _merge_jobs(members), members) for members in groups.values()]


def _list_entities(job: Job) -> list[str]:
    name_match = IMAGE_NAME.fullmatch(job.source.name)
    assert name_match is not None
    return name_match["entities"].split("_")


def _merge_jobs(members: Sequence[Job]) -> Job:
    """Return the job that fuses `members`. Its result is named by the entities that all of them share."""
    first = members[0]
    shared = [entity for entity in _list_entities(first) if all(entity in _list_entities(job) for job in members)]
    prefix, _, description = "_".join(shared).partition("_desc-")
    entities = f"{prefix}_desc-{description + FUSED_DESCRIPTION.title() if description else FUSED_DESCRIPTION}"
    sources = [f"bids:raw:{job.label}" for job in members]
    validation_error = None
    if len(members) > MAX_FUSED_SCAN_COUNT:
        validation_error = (
            f"the session has {len(members)} {first.group} scans, and fusion takes at most {MAX_FUSED_SCAN_COUNT}. "
            "Fuse a selection with `ksurf enhance`."
        )
    return replace(
        first,
        label=f"{first.label.rpartition('/')[0]}/{entities}_{first.group}",
        other_sources=tuple(job.source for job in members[1:]),
        names=get_derivative_names(entities, first.group),
        sidecars={role: sidecar | {"Sources": sources} for role, sidecar in first.sidecars.items()},
        validation_error=validation_error,
        group=f"{FUSED_DESCRIPTION} {first.group}",
    )
