"""The cascade's training subjects: heads with a neck and labels on the training device, and geometric phantoms."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from ksurf.core.contrasts import ContrastName
from ksurf.core.threads import map_in_threads
from ksurf.datasets.neck import add_neck_and_face
from ksurf.datasets.subjects import Subject
from ksurf.datasets.tissue import TissueIntensities
from ksurf.datasets.ventricles import segment_lateral_ventricles
from ksurf.simulation.lesions import create_phantom_object

DEEP_SAMPLE_COUNT = 300
MAX_SUBJECT_VOXEL_MM = 1.0  # the ventricle labels need the thin membranes that bound them
PHANTOM_SIZE_MM = 160
PHANTOM_SAMPLE_COUNT = 1000
PHANTOM_INTENSITIES = TissueIntensities(0.3, 0.7)  # a placeholder, as a phantom keeps its contrast


@dataclass(frozen=True, eq=False)
class SubjectSummary:
    """What the host needs to plan an example. It holds no volume, so worker processes can receive it."""

    contrast: ContrastName | None  # None for a phantom
    shape: tuple[int, ...]
    tissue_intensities: TissueIntensities
    brain_voxel_samples: np.ndarray
    deep_brain_intensities: np.ndarray


@dataclass(frozen=True, eq=False)
class TrainingSubject:
    """`labels` is 1 in a real lesion and -1 in the lateral ventricles, so that one interpolation serves both."""

    summary: SubjectSummary
    image: Tensor
    brain_mask: Tensor
    labels: Tensor


def get_subject_voxel_mm(network_voxel_mm: float) -> float:
    return min(network_voxel_mm, MAX_SUBJECT_VOXEL_MM)


def prepare_subjects(
    subjects: Sequence[Subject], phantom_count: int, voxel_mm: float, device: torch.device
) -> list[TrainingSubject]:
    """Add a neck, a face and ventricle labels to `subjects`, append phantoms, and move all to `device`."""
    heads = map_in_threads(lambda index: _prepare_head(subjects[index], index), range(len(subjects)))
    phantoms = map_in_threads(partial(_create_phantom, get_subject_voxel_mm(voxel_mm)), range(phantom_count))
    return [
        TrainingSubject(item.summary, item.image.to(device), item.brain_mask.to(device), item.labels.to(device))
        for item in (*heads, *phantoms)
    ]


def _prepare_head(subject: Subject, seed: int) -> TrainingSubject:
    if subject.has_scalp:
        subject = add_neck_and_face(subject, np.random.default_rng(seed))
    labels = torch.zeros(subject.image.shape, dtype=torch.int8)
    if subject.contrast == "T1w":
        labels.masked_fill_(segment_lateral_ventricles(subject), -1)
    if subject.lesion_mask is not None:
        labels.masked_fill_(subject.lesion_mask, 1)
    summary = SubjectSummary(
        contrast=subject.contrast,
        shape=tuple(subject.image.shape),
        tissue_intensities=subject.tissue_intensities,
        brain_voxel_samples=subject.brain_voxel_samples,
        deep_brain_intensities=subject.deep_brain_intensities[:DEEP_SAMPLE_COUNT].float().numpy(),
    )
    return TrainingSubject(summary, subject.image.contiguous(), subject.brain_mask.contiguous(), labels)


def _create_phantom(voxel_mm: float, seed: int) -> TrainingSubject:
    rng = np.random.default_rng(seed)
    shape = (round(PHANTOM_SIZE_MM / voxel_mm),) * 3
    image, support = create_phantom_object(shape, rng, is_uniform=seed % 2 == 0)
    flat_indices = rng.choice(np.flatnonzero(support.numpy()), PHANTOM_SAMPLE_COUNT)
    voxels = np.column_stack(np.unravel_index(flat_indices, shape))
    summary = SubjectSummary(None, shape, PHANTOM_INTENSITIES, voxels, np.ones(1, np.float32))
    return TrainingSubject(summary, image.half(), support, torch.zeros(shape, dtype=torch.int8))
