"""The cascade's trainer: preprocess the subjects, train one network, and calibrate its best checkpoint."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import msgspec
from rich.progress import Progress

from ksurf.datasets.splits import load_subjects, select_subjects
from ksurf.datasets.subjects import Subject
from ksurf.methods.manifest import MANIFEST_NAME, read_manifest, select_inference_config
from ksurf.methods.model_io import Model, load_model, save_model
from ksurf.simulation.scanner_profile import load_scanner
from ksurf.training.calibration import calibrate_model
from ksurf.training.calibration_samples import list_sample_specs, simulate_calibration_samples
from ksurf.training.cascade.config import CascadeRecipe, restrict_to_scanner
from ksurf.training.cascade.subjects import get_subject_voxel_mm
from ksurf.training.cascade.task import SAMPLES_FILE, CascadeTask
from ksurf.training.checkpoint import CHECKPOINT_FILE, HISTORY_FILE, LOSS_PLOT_FILE, read_progress
from ksurf.training.identity import MEMBER_SCAN_COUNT_KEY, TRAINING_DATA_KEY, hash_subjects, hash_values
from ksurf.training.loop import get_completed_fraction, run_training_loop
from ksurf.training.run_directory import Identity
from ksurf.training.trainer import Trainer, TrainingRun, add_training_bar
from ksurf.training.volume_calibration import calibrate_volumes, select_labeled_subjects

PASSES_PER_FILE = 2  # `load_subjects` reports each file after reading and after the scalp transfer


class CascadeTrainer(Trainer[CascadeRecipe]):
    recipe_type = CascadeRecipe
    default_recipe = "cascade"
    output_patterns = ("model", CHECKPOINT_FILE, HISTORY_FILE, LOSS_PLOT_FILE, SAMPLES_FILE)
    first_member_directory = "."
    supports_fine_tuning = True
    supports_all_contrasts = True

    def resolve_recipe(
        self,
        recipe: CascadeRecipe,
        training_files: Sequence[Path],
        scanner: str | Path | None,
        start_model: Model | None,
    ) -> CascadeRecipe:
        if scanner:
            recipe = restrict_to_scanner(recipe, load_scanner(scanner))
        if start_model and not recipe.resize_start:
            recipe = msgspec.structs.replace(recipe, network=start_model.manifest.network)
        for name in recipe.data.scanners:
            recipe.data.get_scanner(name)  # raises now, not after minutes of preprocessing
        return recipe

    def identify_training_data(self, recipe: CascadeRecipe, training_files: Sequence[Path]) -> Identity:
        identity = {TRAINING_DATA_KEY: hash_subjects([training_files]), MEMBER_SCAN_COUNT_KEY: len(training_files)}
        for name in recipe.data.scanners:
            if Path(name).is_file():
                identity[f"scanner profile {name}"] = hash_values([msgspec.json.encode(recipe.data.get_scanner(name))])
        return identity

    def is_finished(self, recipe: CascadeRecipe, directory: Path) -> bool:
        manifest = read_manifest(directory / "model" / MANIFEST_NAME)
        return bool(manifest and manifest.calibration.subject_count) and _is_budget_spent(recipe, directory)

    def train_model(self, recipe: CascadeRecipe, run: TrainingRun, progress_bars: Progress) -> None:
        held_out = _load_subjects(run.held_out_files, recipe.data.calibration_subject_count, recipe, progress_bars)
        if not _is_budget_spent(recipe, run.directory):
            training = _load_subjects(run.training_files, recipe.data.subject_count, recipe, progress_bars)
            device = run.accelerator.device
            task = CascadeTask(recipe, training, held_out, run.directory, device, run.start_model, run.start_sha256)
            del training  # the task holds its own copies
            run_training_loop(
                task, recipe.optimization, run.accelerator, run.directory, add_training_bar(progress_bars)
            )
        if run.accelerator.is_main_process:
            _calibrate_best_model(recipe, run, held_out, progress_bars)


def _calibrate_best_model(
    recipe: CascadeRecipe, run: TrainingRun, held_out: Sequence[Subject], progress_bars: Progress
) -> None:
    model_directory = run.directory / "model"
    model = load_model(model_directory)
    # An earlier version may have saved this checkpoint, without the inference settings of a newly trained model.
    inference = select_inference_config(model.manifest, model_directory)
    model = replace(model, manifest=msgspec.structs.replace(model.manifest, inference=inference))
    specs = list_sample_specs([subject.contrast for subject in held_out], recipe.data, include_pilots=True)
    advance_bar = partial(progress_bars.advance, progress_bars.add_task("calibrating", total=len(specs), note=""))
    samples = simulate_calibration_samples(held_out, recipe.data, specs)
    model = calibrate_model(model, samples, run.accelerator.device, advance_bar)
    if recipe.network.tissue_head and (labeled := select_labeled_subjects(held_out)):
        bar = progress_bars.add_task("calibrating volumes", total=len(labeled), note="")
        model = calibrate_volumes(
            model, labeled, recipe.data, run.accelerator.device, partial(progress_bars.advance, bar)
        )
    save_model(model, model_directory)


def _is_budget_spent(recipe: CascadeRecipe, directory: Path) -> bool:
    if not ((directory / CHECKPOINT_FILE).is_file() and (directory / "model" / MANIFEST_NAME).is_file()):
        return False
    return get_completed_fraction(read_progress(directory), recipe.optimization) == 1


def _load_subjects(files: Sequence[Path], count: int, recipe: CascadeRecipe, progress_bars: Progress) -> list[Subject]:
    files = select_subjects(files, count)
    bar = progress_bars.add_task("preprocessing", total=PASSES_PER_FILE * len(files), note="")
    return load_subjects(files, get_subject_voxel_mm(recipe.network.voxel_mm), partial(progress_bars.advance, bar))
