"""The subjects of the paper's protocol, with their cross-validation folds and calibration scans."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from accelerate import Accelerator

from ksurf.core.errors import KsurfError
from ksurf.datasets.splits import assign_subject_indices, load_subjects, select_subjects
from ksurf.datasets.subjects import Subject
from ksurf.training.calibration_samples import CalibrationSample, simulate_calibration_samples
from ksurf.training.cascade.config import DataConfig
from ksurf.training.patch_based.config import PaperRecipe
from ksurf.training.patch_based.pairs import TrainingSubject

PAPER_SCANNERS = {"paper-ind": 1.0}
REALISTIC_SCANNERS = {"0.3T": 0.5, "64mT": 0.3, "paper-ind": 0.2}


def assign_folds(files: Sequence[Path], fold_count: int) -> np.ndarray:
    """Return the fold index of each file. The files of one subject are in one fold."""
    return assign_subject_indices(files) % fold_count


@dataclass(frozen=True, eq=False)
class TrainingData:
    """The subjects of `recipe`, loaded on first use. Recipes with the same `data` table can use one instance."""

    recipe: PaperRecipe
    training_files: Sequence[Path]
    held_out_files: Sequence[Path]
    accelerator: Accelerator

    def __post_init__(self) -> None:
        subject_count = len(set(assign_subject_indices(self.selected_files)))
        fold_count = self.recipe.data.fold_count
        if self.recipe.ensemble_size and subject_count < fold_count:
            raise KsurfError(
                f"{fold_count} folds need as many training subjects, besides the held-out ones, got {subject_count}. "
                "Add scans, or lower the recipe's data.folds."
            )

    @cached_property
    def selected_files(self) -> list[Path]:
        return select_subjects(self.training_files, self.recipe.data.subject_count)

    @cached_property
    def training_subjects(self) -> list[TrainingSubject]:
        subjects = self._load_subjects(self.selected_files)
        return [TrainingSubject(subject.to(self.accelerator.device)) for subject in subjects]

    @cached_property
    def held_out_subjects(self) -> list[Subject]:
        return self._load_subjects(select_subjects(self.held_out_files, self.recipe.data.calibration_subject_count))

    @cached_property
    def calibration_samples(self) -> list[CalibrationSample]:
        """A model that is trained on realistic scans is calibrated on them too."""
        data = self.recipe.data
        config = DataConfig(
            scanners=REALISTIC_SCANNERS if data.realistic_probability else PAPER_SCANNERS,
            contrasts={"T1w": 1.0},
            patterns=dict.fromkeys(data.masks, 1.0),
            sampling_fraction=data.sampling_fraction_range,
            calibration_scan_count=1,
        )
        return list(simulate_calibration_samples(self.held_out_subjects, config))

    def split_fold(self, fold_index: int) -> tuple[list[TrainingSubject], list[TrainingSubject]]:
        """Return the training subjects and the validation subjects of the member `fold_index`."""
        folds = assign_folds(self.selected_files, self.recipe.data.fold_count)
        training = [self.training_subjects[index] for index in np.flatnonzero(folds != fold_index)]
        validation = [self.training_subjects[index] for index in np.flatnonzero(folds == fold_index)]
        return training, validation

    def count_epoch_steps(self, fold_index: int) -> int:
        training, _ = self.split_fold(fold_index)
        patch_count = sum(subject.count_patches(self.recipe.data.patches_per_scan) for subject in training)
        return math.ceil(patch_count / self.recipe.optimization.batch_size / self.accelerator.num_processes)

    def count_total_steps(self, fold_index: int) -> int:
        """Return the step budget of the member `fold_index`: `optimisation.steps` or `data.epochs`, if fewer."""
        return min(self.recipe.optimization.steps, self.recipe.data.epoch_count * self.count_epoch_steps(fold_index))

    def _load_subjects(self, files: Sequence[Path]) -> list[Subject]:
        data = self.recipe.data
        subjects = load_subjects(files, self.recipe.network.voxel_mm, transfer_scalps=data.realistic_probability > 0)
        # Popping frees each uncropped subject as soon as its crop exists.
        return [subjects.pop(0).crop_around_brain(data.matrix) for _ in files]
