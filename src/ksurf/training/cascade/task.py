"""The cascade's task for the training loop: batches, validation, and the model with its training ranges."""

from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

import msgspec
import numpy as np
import torch
from torch import nn

from ksurf.datasets.subjects import Subject
from ksurf.methods.cascade.network import Cascade, CascadeConfig
from ksurf.methods.manifest import Manifest, TrainingRanges, select_inference_config
from ksurf.methods.model_io import Model, save_model
from ksurf.outputs.atomic import atomic_output
from ksurf.reporting.training_plots import draw_samples
from ksurf.simulation.pathology import LesionTiles
from ksurf.simulation.scanner_profile import ScannerProfile
from ksurf.training.cascade.batches import simulate_batch
from ksurf.training.cascade.config import CascadeRecipe
from ksurf.training.cascade.objective import Batch, Objective, compute_weighted_psnrs
from ksurf.training.cascade.plans import BatchPlanner
from ksurf.training.cascade.prefetching import PlanPrefetcher
from ksurf.training.cascade.subjects import prepare_subjects
from ksurf.training.checkpoint import TrainingProgress
from ksurf.training.identity import ScoreDefinition, identify_data_settings

SAMPLES_FILE = "samples.png"
PLOTTED_EXAMPLE_COUNT = 8
# The numbers of lesion tiles and of phantoms grow with the training set, so that a small run starts quickly.
SCANS_PER_LESION_TILE = 2
MIN_LESION_TILE_COUNT = 2
MAX_LESION_TILE_COUNT = 32
LESION_TILES_PER_PHANTOM = 2
VALIDATION_SEED = 2**31
# `enhance` compares its SNR estimate with the manifest's range. Zero filling correlates neighboring pixels, so the
# estimate for such an image is too high, by a factor that grows with the zero filling, and varies more. A model of a
# scanner that mostly zero-fills therefore gets a margin below its range, and no upper limit.
MOSTLY_ZERO_FILLED_PROBABILITY = 0.5
ZERO_FILLED_MIN_SNR_FACTOR = 0.7
UNLIMITED_SNR = 1e4  # stands for infinity, which JSON cannot hold


class CascadeTask:
    """`start_sha256` identifies the model that the run started from, even if it resumes without `start_model`."""

    def __init__(
        self,
        recipe: CascadeRecipe,
        training_subjects: Sequence[Subject],
        validation_subjects: Sequence[Subject],
        directory: Path,
        device: torch.device,
        start_model: Model | None = None,
        start_sha256: str | None = None,
    ) -> None:
        self.recipe = recipe
        self.directory = directory
        self.start_sha256 = start_sha256
        self.inference = select_inference_config(start_model.manifest if start_model else None, directory / "model")
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(recipe.seed)
            network = Cascade(recipe.network)
        if start_model:
            copy_overlapping_weights(start_model.members[0], network)
        self.network: nn.Module = network
        self.objective: nn.Module = Objective(network, recipe.loss)
        self.score_definition = define_score(recipe)
        self.scan_count = len(training_subjects)
        tile_count = min(max(self.scan_count // SCANS_PER_LESION_TILE, MIN_LESION_TILE_COUNT), MAX_LESION_TILE_COUNT)
        voxel_mm = recipe.network.voxel_mm
        self.lesion_tiles = LesionTiles(tile_count, voxel_mm, recipe.seed, device)
        self.subjects = prepare_subjects(training_subjects, tile_count // LESION_TILES_PER_PHANTOM, voxel_mm, device)
        self.planner = BatchPlanner([subject.summary for subject in self.subjects], recipe.data, recipe.network)
        self.prefetcher = PlanPrefetcher(self.planner, recipe.optimization.batch_size, recipe.seed, device)
        self.validation_batches = _simulate_validation_batches(validation_subjects, recipe, device)

    def get_batch(self, step: int, process_index: int) -> Batch:
        plan = self.prefetcher.get_plan(step, process_index)
        return simulate_batch(plan, self.subjects, self.lesion_tiles, self.recipe)

    def compute_score(self, network: Cascade) -> float:
        scores = [compute_weighted_psnrs(network(batch.inputs), batch) for batch in self.validation_batches]
        return float(torch.cat(scores).mean())

    def save_artifacts(self, network: Cascade, progress: TrainingProgress, *, is_best: bool) -> None:
        self._save_samples(network)
        progress.write_history(self.directory)
        if is_best:
            save_model(Model(self._create_manifest(progress), [network]), self.directory / "model")

    def _save_samples(self, network: Cascade) -> None:
        samples = []
        for batch in self.validation_batches[:PLOTTED_EXAMPLE_COUNT]:
            prediction = network(batch.inputs)
            volumes = (batch.inputs.image.abs(), prediction.image, batch.target, prediction.log_error_quantile.exp())
            samples.append([volume[0].cpu().numpy() for volume in volumes])
        with atomic_output(self.directory) as staging_directory:
            draw_samples(samples, staging_directory / SAMPLES_FILE)

    def _create_manifest(self, progress: TrainingProgress) -> Manifest[CascadeConfig]:
        summary = progress.create_summary(self.scan_count, self.start_sha256)
        return Manifest(
            method=self.recipe.method,
            network=self.recipe.network,
            inference=self.inference,
            ranges=compute_training_ranges(self.planner.scanners.values(), self.recipe.data.sampling_fraction[0]),
            training=msgspec.to_builtins(summary),
            recipe=msgspec.to_builtins(self.recipe),
        )


@torch.no_grad()
def copy_overlapping_weights(source: nn.Module, target: nn.Module) -> None:
    """Copy the parameters that both networks have. Where the shapes differ, copy the leading entries."""
    source_weights = source.state_dict()
    for name, weight in target.state_dict().items():
        if name in source_weights:
            overlap = tuple(map(slice, map(min, weight.shape, source_weights[name].shape)))
            weight[overlap] = source_weights[name][overlap]


def _simulate_validation_batches(
    subjects: Sequence[Subject], recipe: CascadeRecipe, device: torch.device
) -> list[Batch]:
    """Return batches of one example. They depend on neither the seed nor the budget, so that scores are comparable."""
    voxel_mm = recipe.network.voxel_mm
    prepared = prepare_subjects(subjects, 0, voxel_mm, device)
    lesion_tiles = LesionTiles(MIN_LESION_TILE_COUNT, voxel_mm, VALIDATION_SEED, device)
    planner = BatchPlanner([subject.summary for subject in prepared], recipe.data, recipe.network)
    rng = np.random.default_rng(VALIDATION_SEED)
    return [
        simulate_batch(planner.sample_plan(1, rng, rng), prepared, lesion_tiles, recipe)
        for _ in range(recipe.data.validation_example_count)
    ]


def define_score(recipe: CascadeRecipe) -> ScoreDefinition:
    """Return the definition of the validation score. It holds the profiles, as a preset may change between versions."""
    profiles = {name: recipe.data.get_scanner(name) for name in recipe.data.scanners}
    data_settings = identify_data_settings(recipe) | {"data.profiles": msgspec.to_builtins(profiles)}
    return ScoreDefinition("batched_weighted_psnr", recipe.loss.get_voxel_weights(), data_settings)


def compute_training_ranges(scanners: Collection[ScannerProfile], min_sampling_fraction: float) -> TrainingRanges:
    """Return the ranges outside which `enhance` warns, for a model that was trained on `scanners`."""
    snr = _merge_ranges(scanner.snr for scanner in scanners)
    if any(scanner.zero_fill_probability > MOSTLY_ZERO_FILLED_PROBABILITY for scanner in scanners):
        snr = (ZERO_FILLED_MIN_SNR_FACTOR * snr[0], UNLIMITED_SNR)
    pixel_mm = _merge_ranges(scanner.pixel_mm for scanner in scanners)
    spacing_mm = _merge_ranges(scanner.spacing_mm for scanner in scanners)
    return TrainingRanges(pixel_mm, spacing_mm, snr, (min_sampling_fraction, 1.0))


def _merge_ranges(ranges: Iterable[tuple[float, float]]) -> tuple[float, float]:
    minima, maxima = zip(*ranges, strict=True)
    return min(minima), max(maxima)
