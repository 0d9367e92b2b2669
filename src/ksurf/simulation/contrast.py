"""Contrast synthesis: T1w, T2w or FLAIR at low and at high field, from the tissue fractions of a T1w image."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, get_args

import numpy as np
import torch
from torch import Tensor

from ksurf.core.errors import KsurfError
from ksurf.datasets.tissue import TissueIntensities
from ksurf.operators.resampling import gaussian_filter
from ksurf.simulation.batching import PerExample, broadcast_per_example, get_batch_shape
from ksurf.simulation.random_fields import Range, create_smooth_field, sample_log_uniform

Weighting = Literal["T1w", "T2w", "FLAIR", "unchanged"]

# Intensities are relative to white matter.
T2_WEIGHTINGS = ("T2w", "FLAIR")
GRAY_WHITE_RATIO_RANGES = {"T2w": (1.0, 1.5), "FLAIR": (1.02, 1.35)}
CSF_INTENSITY_RANGES = {"T2w": (1.8, 4.5), "FLAIR": (0.05, 0.7)}
PURE_CSF_FACTOR_RANGE = (0.55, 0.9)
INTENSITY_JITTER = 0.12  # as a fraction of the smaller gap between the source's tissue intensities
HIGH_FIELD_CONTRAST_GAIN_RANGE = (1.0, 1.3)
DENOISING_SIGMA_RANGE_MM = (0.45, 0.8)
CSF_MARGIN_RANGE = (0.2, 0.9)
CSF_MARGIN_SIGMA_MM = 1.5
# Each of these three parameters is 1 with the first probability, and otherwise uniform in the range.
T1W_CSF_GAIN_DISTRIBUTION = (0.7, (0.3, 1.2))
TEXTURE_FRACTION_DISTRIBUTION = (0.7, (0.2, 1.0))
SCALP_GAMMA_DISTRIBUTION = (0.4, (1.0, 2.0))
TEXTURE_LENGTH_RANGES_MM = ((1, 2), (2, 5), (5, 14))
MAX_TEXTURE_STD = 0.05
PER_EXAMPLE_FIELDS = (
    "low_field_gray",
    "high_field_gray",
    "csf",
    "texture_fraction",
    "csf_margin",
    "scalp_gain",
    "scalp_gamma",
)


def parse_weighting(text: str) -> Weighting:
    weightings = {name.lower(): name for name in get_args(Weighting)}
    if text.lower() not in weightings:
        raise KsurfError(f"`contrast` must be one of {', '.join(weightings.values())}, got {text!r}.")
    return weightings[text.lower()]


@dataclass(frozen=True)
class Contrast:
    """The parameters of one synthetic contrast, or of a batch of them. Intensities are relative to white matter."""

    weighting: Weighting
    source_intensities: TissueIntensities  # jittered, so that no fixed intensity curve inverts the synthesis
    low_field_gray: PerExample
    high_field_gray: PerExample
    csf: PerExample  # a gain in T1w, and an intensity otherwise
    texture_fraction: PerExample  # of the within-tissue variation that low field keeps
    denoising_sigma_mm: float  # of the image from which the tissue fractions are computed
    csf_margin: PerExample  # how far CSF extends beyond the brain mask, from 0 to 1
    scalp_gain: PerExample  # 0 strips the skull
    scalp_gamma: PerExample
    texture_seed: int  # of the texture field in T2w and FLAIR

    @classmethod
    def sample_random(
        cls,
        weighting: Weighting,
        source: TissueIntensities,
        gray_white_ratio: float,
        scalp_gain: float,
        rng: np.random.Generator,
    ) -> Contrast:
        """Sample a contrast. `gray_white_ratio` applies to T1w; T2w and FLAIR sample their own."""
        # The order of the draws, keyword arguments included, determines what a seed gives.
        gap = min(source.gray - source.csf, 1 - source.gray)
        jitter = gap * rng.uniform(-INTENSITY_JITTER, INTENSITY_JITTER, 3)
        source_csf, source_gray, source_white = np.array([source.csf, source.gray, 1]) + jitter
        csf = _sample_one_or_uniform(rng, *T1W_CSF_GAIN_DISTRIBUTION)
        if weighting in T2_WEIGHTINGS:
            # The darkest class is mostly partial volume; pure CSF is darker.
            source_csf *= rng.uniform(*PURE_CSF_FACTOR_RANGE)
            gray_white_ratio = rng.uniform(*GRAY_WHITE_RATIO_RANGES[weighting])
            csf = rng.uniform(*CSF_INTENSITY_RANGES[weighting])
        return cls(
            weighting=weighting,
            source_intensities=TissueIntensities(source_csf, source_gray, source_white),
            low_field_gray=gray_white_ratio,
            high_field_gray=1 + (gray_white_ratio - 1) * rng.uniform(*HIGH_FIELD_CONTRAST_GAIN_RANGE),
            csf=csf,
            texture_fraction=_sample_one_or_uniform(rng, *TEXTURE_FRACTION_DISTRIBUTION),
            denoising_sigma_mm=rng.uniform(*DENOISING_SIGMA_RANGE_MM),
            csf_margin=rng.uniform(*CSF_MARGIN_RANGE),
            scalp_gain=scalp_gain,
            scalp_gamma=_sample_one_or_uniform(rng, *SCALP_GAMMA_DISTRIBUTION),
            texture_seed=int(rng.integers(2**31)) if weighting in T2_WEIGHTINGS else 0,
        )

    @classmethod
    def stack(cls, contrasts: Sequence[Contrast], device: torch.device) -> Contrast:
        """Combine `contrasts` of one weighting for a batch. It takes the first one's denoising and texture seed."""
        values = [[getattr(contrast, name) for contrast in contrasts] for name in PER_EXAMPLE_FIELDS]
        fields: dict[str, Any] = dict(
            zip(PER_EXAMPLE_FIELDS, broadcast_per_example(np.array(values), device), strict=True)
        )
        source = stack_tissue_intensities([contrast.source_intensities for contrast in contrasts], device)
        return replace(contrasts[0], source_intensities=source, **fields)

    def synthesize_contrast(self, image: Tensor, brain_mask: Tensor, voxel_mm: float) -> Tensor:
        """Return the whole head at low field and at high field, (2, ..., x, y, z). `brain_mask` is from 0 to 1."""
        has_scalp: Any = 1.0 * (self.scalp_gain > 0)
        image = image * brain_mask.clamp(min=has_scalp)
        if self.weighting == "T2w":
            brain_mask = torch.lerp(brain_mask, self._add_csf_margin(image, brain_mask, voxel_mm), has_scalp)
        denoised = image if self.weighting == "unchanged" else _blur_volume(image, self.denoising_sigma_mm, voxel_mm)
        if self.weighting in T2_WEIGHTINGS:
            # Normalized convolution, as blurring in the zeros outside a stripped brain would synthesize a rim of CSF.
            support = _blur_volume(brain_mask, self.denoising_sigma_mm, voxel_mm)
            denoised = denoised / support.clamp(min=0.1).clamp(min=has_scalp)
        if self.weighting in T2_WEIGHTINGS:
            walls = self._find_ventricle_walls(denoised, brain_mask, voxel_mm)
            texture_field = self._create_texture_field(image, voxel_mm)
            brain = self.compute_tissue_intensities(image, denoised, walls) * texture_field
        else:
            brain = self.compute_tissue_intensities(image, denoised)
        scalp = self.scalp_gain * image * image.clamp(1e-3, 1.2) ** (self.scalp_gamma - 1)
        return torch.lerp(scalp, brain, brain_mask)

    def compute_tissue_intensities(
        self, image: Tensor, denoised: Tensor, ventricle_walls: Tensor | float = 0.0
    ) -> Tensor:
        """Return the brain's intensities at low field and at high field, (2, *image.shape)."""
        if self.weighting == "unchanged":
            return torch.stack([image, image])
        if self.weighting == "T1w":
            return self._compute_t1w_intensities(image, denoised)
        return self._compute_t2w_intensities(denoised, ventricle_walls)

    def _compute_t1w_intensities(self, image: Tensor, denoised: Tensor) -> Tensor:
        source = self.source_intensities
        csf, gray, white = source.compute_fractions(denoised)
        high_field = image * (1 + (self.csf - 1) * csf)
        textured = high_field + image * gray * (self.low_field_gray / source.gray - 1)
        untextured = white + self.low_field_gray * gray + self.csf * source.csf * csf
        return torch.stack([torch.lerp(untextured, textured, self.texture_fraction), high_field])

    def _compute_t2w_intensities(self, denoised: Tensor, ventricle_walls: Tensor | float) -> Tensor:
        source = self.source_intensities
        csf, _, white = source.compute_fractions(denoised)
        # Small fractions are suppressed, so that noise in the source's gray matter does not become CSF.
        csf = csf * (2 * csf).clamp(max=1)
        wall_csf = ((source.white - denoised) / (source.white - source.csf)).clamp(0, 1)
        csf = torch.lerp(csf, wall_csf, ventricle_walls)
        white = torch.lerp(white, 1 - wall_csf, ventricle_walls)
        gray = 1 - csf - white
        # White matter that is hyperintense in T1w is hypointense in T2w.
        without_gray = self.csf * csf + white - 0.5 * (denoised - source.white).clamp(0, 0.3)
        return torch.stack([without_gray + self.low_field_gray * gray, without_gray + self.high_field_gray * gray])

    def _add_csf_margin(self, image: Tensor, brain_mask: Tensor, voxel_mm: float) -> Tensor:
        """Extend `brain_mask` over the dark voxels next to it, so that the subarachnoid space is bright in T2w."""
        blurred_mask = _blur_volume(brain_mask, CSF_MARGIN_SIGMA_MM, voxel_mm)
        margin = ((blurred_mask - 0.5 * (1 - self.csf_margin)) * 8).clamp(0, 1)
        return torch.maximum(brain_mask, margin * (image < self.source_intensities.gray))

    def _find_ventricle_walls(self, denoised: Tensor, brain_mask: Tensor, voxel_mm: float) -> Tensor:
        """Return a soft mask of where deep, wide CSF meets white matter.

        Partial volume there has the intensity of gray matter, but contains none.
        """
        csf, _, white = self.source_intensities.compute_fractions(denoised)
        is_wide_csf = _blur_volume(csf.float(), 1.2, voxel_mm) > 0.7
        is_deep = _blur_volume(brain_mask.float(), 7, voxel_mm) > 0.97
        near_ventricle = (15 * _blur_volume((is_wide_csf & is_deep).float(), 1.5, voxel_mm) - 0.1).clamp(0, 1)
        near_white_matter = (6 * _blur_volume(white.float(), 1.5, voxel_mm) - 0.3).clamp(0, 1)
        return near_ventricle * near_white_matter

    def _create_texture_field(self, like: Tensor, voxel_mm: float) -> Tensor:
        """Return a multiplicative field for the within-tissue variation that T1w lacks: tracts, iron and vessels."""
        rng = np.random.default_rng(self.texture_seed)
        log_fields = []
        for length_range_mm in TEXTURE_LENGTH_RANGES_MM:
            length_mm = sample_log_uniform(rng, length_range_mm)
            std = broadcast_per_example(rng.uniform(0, MAX_TEXTURE_STD, get_batch_shape(like)), like.device)
            log_fields.append(std * create_smooth_field(like, (voxel_mm,) * 3, length_mm, rng))
        return torch.stack(log_fields).sum(0).exp()


def stack_tissue_intensities(intensities: Sequence[TissueIntensities], device: torch.device) -> TissueIntensities:
    """Return intensities whose fields have one value for each example of a batch."""
    values = np.array([(item.csf, item.gray, item.white) for item in intensities])
    return TissueIntensities(*broadcast_per_example(values.T, device))


def _blur_volume(volume: Tensor, sigma_mm: float, voxel_mm: float) -> Tensor:
    return gaussian_filter(volume, [sigma_mm / voxel_mm] * 3)


def _sample_one_or_uniform(rng: np.random.Generator, one_probability: float, value_range: Range) -> float:
    return 1.0 if rng.random() < one_probability else rng.uniform(*value_range)
