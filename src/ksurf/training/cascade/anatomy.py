"""The objects that a training batch scans: patches of subjects with a synthesized contrast, lesions and labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby

import numpy as np
import torch
from torch import Tensor

from ksurf.datasets.tissue import LABEL_SIGMA_MM
from ksurf.operators.resampling import gaussian_filter
from ksurf.simulation.augmentation import extract_patches
from ksurf.simulation.batching import broadcast_per_example
from ksurf.simulation.contrast import Contrast, stack_tissue_intensities
from ksurf.simulation.pathology import (
    LesionTiles,
    erode_tissue,
    sample_edema,
    sample_subarachnoid_space,
    vary_extracerebral_contrast,
)
from ksurf.training.cascade.config import DataConfig
from ksurf.training.cascade.plans import BatchPlan, ExamplePlan
from ksurf.training.cascade.subjects import TrainingSubject

# In the other examples a real lesion loses contrast at low field, like the tissue of its intensity.
UNCHANGED_LESION_PROBABILITY = 0.6
# Without tissue fractions, parenchyma and white matter are found by intensity: a center and a half-width.
PARENCHYMA_BAND = (1.05, 0.55)
WHITE_MATTER_BAND = (0.95, 0.2)
PURE_CSF_FACTOR = 0.55  # the darkest class of a subject is mostly partial volume
WHITE_MATTER_GAIN = 1.5  # so that edema reaches the gray-white boundary


@dataclass(frozen=True, eq=False)
class Anatomy:
    """Volumes of shape (batch, x, y, z), with white matter at 1."""

    low_field: Tensor
    high_field: Tensor
    brain_mask: Tensor  # or a phantom's outline
    synthetic_lesions: Tensor
    other_lesions: Tensor  # real lesions and edema
    # (batch, tissue, x / 2, y / 2, z). The fractions sum to less than 1 in brain whose tissue is unknown.
    tissue_fractions: Tensor


def simulate_anatomy(
    plan: BatchPlan,
    subjects: Sequence[TrainingSubject],
    lesion_tiles: LesionTiles,
    data: DataConfig,
    voxel_mm: float,
    rng: np.random.Generator,
) -> Anatomy:
    examples = plan.examples
    count = len(examples)
    subjects = [subjects[example.subject_index] for example in examples]
    volumes = [(subject.image, subject.brain_mask, subject.labels) for subject in subjects]
    image, brain_mask, labels = extract_patches(volumes, [example.grid for example in examples], plan.geometry.shape)
    broadcast = partial(broadcast_per_example, device=image.device)
    brain_mask = (2 * brain_mask - 0.5).clamp(0, 1)
    real_lesions = labels.clamp(min=0)
    image = image ** broadcast([example.gamma for example in examples])
    for index, subject in enumerate(subjects):
        if subject.summary.contrast == "T1w" and rng.random() < data.atrophy_probability:
            image[index].lerp_(erode_tissue(image[index], voxel_mm, rng), brain_mask[index])
            csf_intensity = PURE_CSF_FACTOR * subject.summary.tissue_intensities.csf
            opacity = sample_subarachnoid_space(brain_mask[index], voxel_mm, rng)
            image[index].lerp_(image[index].clamp(max=csf_intensity), opacity)

    denoised = gaussian_filter(image, [LABEL_SIGMA_MM / voxel_mm] * 3)
    intensities = stack_tissue_intensities([subject.summary.tissue_intensities for subject in subjects], image.device)
    csf, _, white_matter = intensities.compute_fractions(denoised)
    has_labels = broadcast([subject.summary.contrast == "T1w" for subject in subjects])
    parenchyma = brain_mask * torch.lerp(_select_band(denoised, *PARENCHYMA_BAND), 1 - csf, has_labels)
    edema_sites = torch.lerp(_select_band(denoised, *WHITE_MATTER_BAND), WHITE_MATTER_GAIN * white_matter, has_labels)

    image = torch.lerp(vary_extracerebral_contrast(image, voxel_mm, rng), image, brain_mask)
    images = _synthesize_contrasts(examples, image, brain_mask, voxel_mm)
    low_field, high_field = images
    high_field.lerp_(low_field, broadcast([example.keeps_contrast for example in examples]))
    low_field.lerp_(high_field, real_lesions * broadcast(rng.random(count) < UNCHANGED_LESION_PROBABILITY))

    is_brain = np.array([subject.summary.contrast is not None for subject in subjects])
    is_t1w = np.array([example.is_t1w for example in examples])
    edema_intensity, edema = sample_edema(parenchyma, edema_sites.clamp(max=1), is_t1w, voxel_mm, rng)
    edema = edema * broadcast(is_brain & (rng.random(count) < data.edema_probability))
    images.lerp_(edema_intensity, edema)
    sites = parenchyma * broadcast(is_brain & (rng.random(count) < data.lesion_probability))
    lesion_intensity, lesions = (volume * sites for volume in lesion_tiles.sample_lesions(image.shape, rng))
    low_field, high_field = torch.addcmul(lesion_intensity, images, 1 - lesions)

    other_lesions = torch.maximum(real_lesions, edema)
    brain = brain_mask * broadcast(is_brain)
    labeled = brain * has_labels * (1 - torch.maximum(lesions, other_lesions))
    csf, white_matter = labeled * csf, labeled * white_matter
    ventricles = csf * (-labels).clamp(min=0)
    fractions = (1 - brain, csf - ventricles, labeled - csf - white_matter, white_matter, ventricles)
    tissue_fractions = torch.stack([_average_pixel_blocks(fraction) for fraction in fractions], dim=1)
    return Anatomy(low_field, high_field, brain_mask, lesions, other_lesions, tissue_fractions)


def _synthesize_contrasts(
    examples: Sequence[ExamplePlan], image: Tensor, brain_mask: Tensor, voxel_mm: float
) -> Tensor:
    """Return (2, batch, x, y, z): the low-field and the high-field contrast."""
    groups = []
    start = 0
    for _, group in groupby((example.contrast for example in examples), lambda contrast: contrast.weighting):
        contrasts = list(group)
        rows = slice(start, start + len(contrasts))
        start = rows.stop
        groups.append(
            Contrast.stack(contrasts, image.device).synthesize_contrast(image[rows], brain_mask[rows], voxel_mm)
        )
    return torch.cat(groups, dim=1)


def _select_band(image: Tensor, center: float, half_width: float) -> Tensor:
    """Return a soft mask, which is 0.5 at `half_width` from `center`."""
    return (2.5 - 2 / half_width * (image - center).abs()).clamp(0, 1)


def _average_pixel_blocks(volumes: Tensor) -> Tensor:
    return volumes.unflatten(2, (-1, 2)).unflatten(1, (-1, 2)).mean((2, 4))
