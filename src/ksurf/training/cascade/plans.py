"""The random settings of a training batch, drawn on the host. A batch shares its grid; all else varies by example."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from msgspec.structs import replace

from ksurf.core.errors import KsurfError
from ksurf.core.geometry import round_voxel_count
from ksurf.methods.cascade.conditioning import ScanDescription
from ksurf.methods.cascade.network import CascadeConfig
from ksurf.operators.masks import LINE_PATTERNS, Pattern
from ksurf.simulation.acquisition import create_acquisition_mask, create_stack_matrix
from ksurf.simulation.augmentation import PatchGrid, sample_patch_grid
from ksurf.simulation.contrast import T2_WEIGHTINGS, Contrast, Weighting
from ksurf.simulation.random_fields import sample_log_uniform, sample_weighted
from ksurf.simulation.scanner_profile import AcquisitionParameters, ScannerProfile
from ksurf.training.cascade.config import DataConfig
from ksurf.training.cascade.subjects import SubjectSummary, get_subject_voxel_mm

PATCH_SIZE_MULTIPLE = 8
MATRIX_SIZE_MULTIPLE = 4  # few distinct sizes keep the caches of FFT and convolution plans small
# A thin, wide stack provides the edge of a scan, and a deep stack the context of a whole scan.
THIN_STACK_PROBABILITY = 0.04
THIN_STACK_EXTRA_SIZE = 48
THIN_STACK_MAX_SLICES = 4
DEEP_STACK_PROBABILITY = 0.1
DEEP_STACK_FACTOR = 2
WHOLE_HEAD_MM = (192, 208)
# Parallel imaging separates tissue that lies half a FOV apart, which a square patch is too small to contain.
MIN_STRIP_SHAPE = (160, 32)
SINGLE_COIL_STRIP_PROBABILITY = 0.1
STRIP_ALONG_X_PROBABILITY = 0.6
COIL_COUNT_CHOICES = (2, 4, 4, 4, 8)
# A batch with more coils, or a wider slice spacing, has fewer examples in proportion.
FULL_BATCH_COIL_COUNT = 2
FULL_BATCH_SPACING_MM = 6
MARGIN_SLICES = 1.5  # the planes beyond each end of the stack that the slice profile covers
UNDERSAMPLED_IMAGE_PROBABILITY = 0.04  # as in zero-filled exports
MIN_LINE_SAMPLING_FRACTION = 0.1
KNOWN_THICKNESS_PROBABILITY = 0.3
KNOWN_CONTRAST_PROBABILITY = 0.5
KEEP_CONTRAST_PROBABILITY = 0.12
MAX_PROBABILITY_PER_REAL_SUBJECT = 0.12  # among the examples of its contrast, so that a few are not memorized
REAL_CONTRAST_LOG_GAMMA_STD = 0.2
# The log-normal error of the intensity scale. In a whole head it also stands for a portable scanner's strong shading.
STRIPPED_SMALL_SCALE_ERROR_PROBABILITY = 0.85
SMALL_SCALE_ERROR_PROBABILITY = 0.55
SMALL_SCALE_ERROR_STD = 0.05
LARGE_SCALE_ERROR_STD = 0.3
PURE_NOISE_PROBABILITY = 0.2  # of the phantoms
PURE_NOISE_SNR = 1.18  # noise alone, scaled like a scan: the median of a Rayleigh distribution


@dataclass(frozen=True, eq=False)
class BatchGeometry:
    """The grids of a batch. `shape` is in the model's voxels, and includes `margin` planes at each end."""

    shape: tuple[int, int, int]
    margin: int
    matrix: tuple[int, int, int]
    voxel_mm: tuple[float, float, float]  # of `matrix`


@dataclass(frozen=True, eq=False)
class ExamplePlan:
    subject_index: int
    grid: PatchGrid
    gamma: float  # varies the contrast of a real T2w or FLAIR subject
    contrast: Contrast
    is_t1w: bool  # whether the simulated scan is
    keeps_contrast: bool  # whether the target has the scan's own contrast
    gain: float  # from white matter at 1 to normalized intensity; 0 for pure noise
    noise_std: float
    parameters: AcquisitionParameters
    description: ScanDescription


@dataclass(frozen=True, eq=False)
class BatchPlan:
    """`examples` are sorted by the weighting of their contrast. `seed` determines the draws on the device."""

    geometry: BatchGeometry
    is_kspace: bool
    examples: list[ExamplePlan]
    slice_matrices: np.ndarray  # (batch, slice, plane)
    masks: np.ndarray  # (batch, x, y, slice), or (batch, x, y, 1) if none varies through-plane
    seed: int


def sample_pattern_and_fraction(data: DataConfig, rng: np.random.Generator) -> tuple[Pattern, float]:
    """Draw a sampling pattern and its sampling fraction. Lines and spokes cannot be as sparse as points."""
    pattern = sample_weighted(data.patterns, rng)
    minimum, maximum = data.sampling_fraction
    if pattern == "full":
        return pattern, 1.0
    if pattern != "random":
        minimum = min(max(minimum, MIN_LINE_SAMPLING_FRACTION), maximum)
    if pattern not in LINE_PATTERNS or minimum == maximum:
        return pattern, min(sample_log_uniform(rng, (minimum, maximum)), 1.0)
    return pattern, rng.triangular(minimum, (2 * minimum + maximum) / 3, maximum)


def compute_matrix_size(length_mm: float, pixel_mm: float) -> int:
    return MATRIX_SIZE_MULTIPLE * max(1, round(length_mm / pixel_mm / MATRIX_SIZE_MULTIPLE))


class BatchPlanner:
    """Draws plans. Each patch is scanned as if it were a whole field of view."""

    def __init__(self, subjects: Sequence[SubjectSummary], data: DataConfig, network: CascadeConfig) -> None:
        self.subjects = subjects
        self.data = data
        self.network = network
        self.scanners = {name: data.get_scanner(name) for name in data.scanners}
        self.indices_by_contrast: dict[str | None, list[int]] = defaultdict(list)
        for index, subject in enumerate(subjects):
            self.indices_by_contrast[subject.contrast].append(index)
        self.contrast_weights = {
            name: weight
            for name, weight in data.contrasts.items()
            if self.indices_by_contrast["T1w"] or self.indices_by_contrast[name]
        }
        if not self.contrast_weights:
            raise KsurfError(
                f"no subject can give the recipe's contrasts, {', '.join(data.contrasts)}. Add T1-weighted scans."
            )

    def sample_plan(self, batch_size: int, shared_rng: np.random.Generator, rng: np.random.Generator) -> BatchPlan:
        """Draw one plan. `shared_rng` draws what sets its cost, so that processes finish a step together.

        `batch_size` counts patches of the recipe's size. A batch of larger ones has fewer, for about the same cost.
        """
        data = self.data
        scanner = self.scanners[sample_weighted(data.scanners, shared_rng)]
        shared = scanner.sample_parameters(shared_rng)
        is_kspace = shared_rng.random() < data.kspace_probability
        if not is_kspace:
            shared = replace(shared, coil_count=1)
        elif shared_rng.random() < data.multicoil_probability:
            shared = replace(shared, coil_count=int(shared_rng.choice(COIL_COUNT_CHOICES)))
        geometry, cost = self._sample_geometry(shared, shared_rng, is_kspace=is_kspace)
        examples = [
            self._sample_example(geometry, _sample_parameters(scanner, shared, rng), rng)
            for _ in range(max(1, round(batch_size / cost)))
        ]
        examples.sort(key=lambda example: example.contrast.weighting)
        slice_matrices = [
            create_stack_matrix(geometry.shape[2], geometry.matrix[2], self.network.voxel_mm, example.parameters)
            for example in examples
        ]
        masks = self._sample_masks(geometry, examples, rng, is_kspace=is_kspace, is_3d=is_kspace and shared.is_3d)
        return BatchPlan(geometry, is_kspace, examples, np.stack(slice_matrices), masks, int(rng.integers(2**62)))

    def _sample_geometry(
        self, shared: AcquisitionParameters, rng: np.random.Generator, *, is_kspace: bool
    ) -> tuple[BatchGeometry, float]:
        """Return the geometry, and the cost of one example relative to a plain patch."""
        data = self.data
        voxel_mm = self.network.voxel_mm
        width, height = map(_round_patch_size, rng.uniform(*data.patch_size, 2))
        slice_count = int(rng.integers(data.slice_count[0], data.slice_count[1] + 1))
        plain_size = width * height * slice_count
        if rng.random() < data.whole_head_probability:
            width, height = (_round_patch_size(size_mm / voxel_mm) for size_mm in WHOLE_HEAD_MM)
        elif shared.coil_count > 1 or (is_kspace and rng.random() < SINGLE_COIL_STRIP_PROBABILITY):
            strip = np.maximum(MIN_STRIP_SHAPE, (_round_patch_size(1.7 * width), _round_patch_size(height / 2)))
            width, height = strip.tolist()[:: 1 if rng.random() < STRIP_ALONG_X_PROBABILITY else -1]
        elif rng.random() < THIN_STACK_PROBABILITY:
            width, height = width + THIN_STACK_EXTRA_SIZE, height + THIN_STACK_EXTRA_SIZE
            slice_count = int(rng.integers(1, THIN_STACK_MAX_SLICES + 1))
        elif rng.random() < DEEP_STACK_PROBABILITY:
            slice_count *= DEEP_STACK_FACTOR
        margin = math.ceil(MARGIN_SLICES * shared.spacing_mm / voxel_mm)
        plane_count = round_voxel_count(slice_count * shared.spacing_mm / voxel_mm) + 2 * margin
        nx = compute_matrix_size(width * voxel_mm, shared.pixel_mm[0])
        ny = compute_matrix_size(height * voxel_mm, shared.pixel_mm[1])
        scan_voxel_mm = (width * voxel_mm / nx, height * voxel_mm / ny, shared.spacing_mm)
        cost = max(1, width * height * slice_count / plain_size)
        cost *= max(1, shared.spacing_mm / FULL_BATCH_SPACING_MM, math.sqrt(shared.coil_count / FULL_BATCH_COIL_COUNT))
        return BatchGeometry((width, height, plane_count), margin, (nx, ny, slice_count), scan_voxel_mm), cost

    def _sample_subject(self, rng: np.random.Generator) -> tuple[int, Weighting]:
        """Return a subject's index and the contrast of its scan, which is real or else synthesized from T1w."""
        indices = self.indices_by_contrast
        if indices[None] and rng.random() < self.data.phantom_probability:
            return int(rng.choice(indices[None])), "unchanged"
        weighting = sample_weighted(self.contrast_weights, rng)
        real_probability = min(self.data.real_probability, MAX_PROBABILITY_PER_REAL_SUBJECT * len(indices[weighting]))
        is_real = rng.random() < real_probability or not indices["T1w"]
        return int(rng.choice(indices[weighting if is_real else "T1w"])), weighting

    def _sample_example(
        self, geometry: BatchGeometry, parameters: AcquisitionParameters, rng: np.random.Generator
    ) -> ExamplePlan:
        data = self.data
        subject_index, weighting = self._sample_subject(rng)
        subject = self.subjects[subject_index]
        is_phantom = subject.contrast is None
        deform = is_phantom or rng.random() < data.affine_probability
        step = self.network.voxel_mm / get_subject_voxel_mm(self.network.voxel_mm)
        grid = sample_patch_grid(subject.shape, subject.brain_voxel_samples, geometry.shape, rng, step, deform=deform)
        is_stripped = is_phantom or rng.random() < data.skull_stripping_probability
        contrast = Contrast.sample_random(
            weighting if subject.contrast == "T1w" else "unchanged",
            subject.tissue_intensities,
            parameters.gray_white_ratio,
            0.0 if is_stripped else parameters.scalp_gain,
            rng,
        )
        gamma = math.exp(rng.normal(0, REAL_CONTRAST_LOG_GAMMA_STD)) if subject.contrast in T2_WEIGHTINGS else 1.0
        deep_brain = torch.from_numpy(subject.deep_brain_intensities.clip(0) ** gamma)
        scale = float(contrast.compute_tissue_intensities(deep_brain, deep_brain)[0].median())
        has_small_error = rng.random() < (
            STRIPPED_SMALL_SCALE_ERROR_PROBABILITY if is_stripped else SMALL_SCALE_ERROR_PROBABILITY
        )
        gain = 1 / (
            scale * math.exp(rng.normal(0, SMALL_SCALE_ERROR_STD if has_small_error else LARGE_SCALE_ERROR_STD))
        )
        is_pure_noise = is_phantom and rng.random() < PURE_NOISE_PROBABILITY
        is_conditioned = self.network.contrast_conditioning
        keep_contrast = is_conditioned and rng.random() < KEEP_CONTRAST_PROBABILITY
        is_known = is_conditioned and rng.random() < KNOWN_CONTRAST_PROBABILITY
        description = ScanDescription(
            voxel_mm=geometry.voxel_mm,
            thickness_mm=parameters.thickness_mm if rng.random() < KNOWN_THICKNESS_PROBABILITY else None,
            coil_count=parameters.coil_count,
            contrast=("T1w" if weighting == "unchanged" else weighting) if is_known else None,
            keep_contrast=keep_contrast,
        )
        return ExamplePlan(
            subject_index=subject_index,
            grid=grid,
            gamma=gamma,
            contrast=contrast,
            is_t1w=weighting not in T2_WEIGHTINGS,
            keeps_contrast=keep_contrast or weighting != "T1w",  # only T1w loses tissue contrast at low field
            gain=0.0 if is_pure_noise else gain,
            noise_std=1 / PURE_NOISE_SNR if is_pure_noise else gain / parameters.snr,
            parameters=parameters,
            description=description,
        )

    def _sample_masks(
        self,
        geometry: BatchGeometry,
        examples: Sequence[ExamplePlan],
        rng: np.random.Generator,
        *,
        is_kspace: bool,
        is_3d: bool,
    ) -> np.ndarray:
        masks = []
        for example in examples:
            is_undersampled = is_kspace or rng.random() < UNDERSAMPLED_IMAGE_PROBABILITY
            pattern, fraction = sample_pattern_and_fraction(self.data, rng) if is_undersampled else ("full", 1.0)
            parameters = example.parameters if is_3d else replace(example.parameters, slice_profile="gaussian")
            masks.append(create_acquisition_mask(geometry.matrix, parameters, pattern, fraction, rng, vary=True))
        stacked = np.stack(masks)
        return stacked[..., :1].copy() if (stacked == stacked[..., :1]).all() else stacked


def _round_patch_size(size: float) -> int:
    return PATCH_SIZE_MULTIPLE * round(size / PATCH_SIZE_MULTIPLE)


def _sample_parameters(
    scanner: ScannerProfile, shared: AcquisitionParameters, rng: np.random.Generator
) -> AcquisitionParameters:
    """Draw an example's parameters, with the voxel size and the coil count of `shared`."""
    own = scanner.sample_parameters(rng)
    return replace(
        own,
        pixel_mm=shared.pixel_mm,
        spacing_mm=shared.spacing_mm,
        thickness_mm=own.thickness_mm / own.spacing_mm * shared.spacing_mm,
        coil_count=shared.coil_count,
    )
