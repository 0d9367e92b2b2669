"""High-field subjects, preprocessed for simulation: resampling, brain extraction and intensity normalization."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn import functional

from ksurf.core.contrasts import ContrastName
from ksurf.core.errors import KsurfError, prefix_errors
from ksurf.core.geometry import AxisTransform, Grid, Volume, format_dimensions
from ksurf.datasets.brain_masks import find_brain_mask, find_lesion_mask
from ksurf.datasets.names import get_file_contrast
from ksurf.datasets.tissue import TissueIntensities, estimate_bias_field, estimate_mode, estimate_tissue_intensities
from ksurf.io.readers.nifti import read_volume
from ksurf.operators.resampling import gaussian_filter, resample_volume
from ksurf.operators.segmentation import MIN_STRIPPED_ZERO_FRACTION, compute_depth_mm, segment_brain

MIN_FOV_MM = 40
MIN_BRAIN_ML = 20
DENOISING_SIGMA_MM = 0.5
INTENSITY_SAMPLE_STRIDE = 5
BRAIN_SAMPLE_COUNT = 4000
DEPTH_STRIDE = 4
# The next two are relative to white matter.
MAX_INTENSITY = 20
MIN_SCALP_INTENSITY = 0.3
MIN_SCALP_VOLUME_RATIO = 0.1  # to the brain's volume
MIN_LESION_OVERLAP = 0.5  # the fraction of a lesion mask that must be inside the brain
PLACEHOLDER_TISSUE_INTENSITIES = TissueIntensities(csf=0.3, gray=0.7)  # of T2w and FLAIR subjects; not measured
# A skull is a layer under the surface in which many voxels are dark.
SKULL_LAYER_EDGES_MM = (3, 6, 9, 12, 15)
MAX_SKULL_INTENSITY = 0.5  # relative to the median below those layers
MIN_SKULL_DARK_FRACTION = 0.3
SKULL_SEARCH_VOXEL_MM = 2


@dataclass(frozen=True, eq=False)
class Subject:
    """A high-field image on an isotropic grid in RAS order.

    T1w is bias-corrected and normalized to white matter. T2w and FLAIR are normalized to their most common deep tissue,
    and their `tissue_intensities` is a placeholder.
    """

    image: Tensor  # (x, y, z) in float16, so that a hundred subjects fit in memory
    brain_mask: Tensor  # (x, y, z), boolean
    affine: np.ndarray
    tissue_intensities: TissueIntensities
    brain_voxel_samples: np.ndarray  # (sample, 3), the indices of random brain voxels
    deep_brain_intensities: Tensor  # of the half of those voxels that is farthest from the surface, except lesions
    has_scalp: bool
    space: str | None = None  # see `Grid.space`
    contrast: ContrastName = "T1w"
    lesion_mask: Tensor | None = None  # (x, y, z), boolean

    @property
    def grid(self) -> Grid:
        return Grid(tuple(self.image.shape), self.affine, self.space)

    def crop_or_pad(self, start: Sequence[int] | np.ndarray, shape: Sequence[int] | np.ndarray) -> Subject:
        """Return the box of `shape` voxels from the index `start`, with zeros where it lies outside the image."""
        start = np.asarray(start)
        shape = np.asarray(shape)
        crop_start = np.clip(start, 0, self.image.shape)
        crop_stop = np.clip(start + shape, crop_start, self.image.shape)
        window = tuple(map(slice, crop_start, crop_stop))
        pad_before = np.clip(crop_start - start, 0, shape)
        pad_after = shape - pad_before - (crop_stop - crop_start)
        padding = np.column_stack([pad_before, pad_after])[::-1].ravel().tolist()
        return replace(
            self,
            image=functional.pad(self.image[window], padding),
            brain_mask=functional.pad(self.brain_mask[window], padding),
            lesion_mask=None if self.lesion_mask is None else functional.pad(self.lesion_mask[window], padding),
            affine=self.grid.crop_or_pad(tuple(start), tuple(shape)).affine,
            brain_voxel_samples=self.brain_voxel_samples - start,
        )

    def crop_around_brain(self, shape: Sequence[int], superior_offset_mm: float = 0.0) -> Subject:
        """Crop or pad to `shape`, centered `superior_offset_mm` above the center of the brain's bounding box."""
        center = (self.brain_voxel_samples.min(0) + self.brain_voxel_samples.max(0)) / 2
        center[2] += superior_offset_mm / self.grid.voxel_mm[2]
        return self.crop_or_pad(np.rint(center - np.divide(shape, 2)).astype(int), shape)

    def to(self, device: torch.device) -> Subject:
        return replace(
            self,
            image=self.image.to(device),
            brain_mask=self.brain_mask.to(device),
            lesion_mask=None if self.lesion_mask is None else self.lesion_mask.to(device),
            deep_brain_intensities=self.deep_brain_intensities.to(device),
        )


def load_subject(path: Path, voxel_mm: float = 1.0) -> Subject:
    """Read a NIfTI file of any grid, orientation and intensity, with its masks. Its name states the contrast."""
    volume = read_volume(path)
    mask_paths = (find_brain_mask(path), find_lesion_mask(path))
    mask, lesions = (read_volume(mask_path) if mask_path else None for mask_path in mask_paths)
    with prefix_errors(path):
        return preprocess_subject(volume, mask, voxel_mm, contrast=get_file_contrast(path), lesions=lesions)


def preprocess_subject(
    volume: Volume,
    mask: Volume | None = None,
    voxel_mm: float = 1.0,
    *,
    contrast: ContrastName = "T1w",
    lesions: Volume | None = None,
) -> Subject:
    """Resample `volume` to `voxel_mm` and normalize it, by the tissue outside the mask `lesions`.

    Without the brain `mask`, a T1w head is segmented, and a T2w or FLAIR scan must be skull-stripped.
    """
    grid = AxisTransform.to_ras(volume.grid).transform_grid(volume.grid).with_voxel_size(voxel_mm).orthogonalize()
    _check_volume(volume, grid)
    # Interpolation rings into the zeros around a skull-stripped brain, which would then count as tissue.
    support = resample_mask(Volume(volume.data > 0, volume.affine), grid)
    image = resample_volume(volume, grid).data.clip(0) * support
    brain_mask = compute_brain_mask(image, voxel_mm, contrast) if mask is None else resample_mask(mask, grid)
    lesion_mask = None if lesions is None else resample_lesion_mask(lesions, grid, brain_mask)
    healthy_mask = brain_mask
    if lesion_mask is not None:
        healthy_mask, brain_mask = brain_mask & ~lesion_mask, brain_mask | lesion_mask
    brain_ml = (healthy_mask & support).sum() * voxel_mm**3 / 1000
    if brain_ml < MIN_BRAIN_ML:
        raise KsurfError(
            f"the brain has a volume of {brain_ml:.1f} ml, under {MIN_BRAIN_ML} ml, without its lesions. "
            "Check the scan, and its masks if it has any."
        )
    if contrast == "T1w":
        image /= estimate_bias_field(image, healthy_mask)
    denoised = gaussian_filter(torch.as_tensor(image), [DENOISING_SIGMA_MM / voxel_mm] * 3).numpy()
    brain_voxels, deep_voxels = _sample_brain_voxels(brain_mask, healthy_mask, voxel_mm)
    deep_intensities = denoised[tuple(deep_voxels.T)]
    if contrast == "T1w":
        intensities = estimate_tissue_intensities(denoised[healthy_mask][::INTENSITY_SAMPLE_STRIDE])
        scale = intensities.white
        intensities = TissueIntensities(intensities.csf / scale, intensities.gray / scale)
    else:
        scale = estimate_mode(deep_intensities)
        intensities = PLACEHOLDER_TISSUE_INTENSITIES
    scalp_voxel_count = (image[~brain_mask] > MIN_SCALP_INTENSITY * scale).sum()
    return Subject(
        image=torch.as_tensor(image / scale).clamp(max=MAX_INTENSITY).half().contiguous(),
        brain_mask=torch.as_tensor(brain_mask).contiguous(),
        affine=grid.affine,
        tissue_intensities=intensities,
        brain_voxel_samples=brain_voxels,
        deep_brain_intensities=torch.as_tensor(deep_intensities / scale),
        has_scalp=bool(scalp_voxel_count > MIN_SCALP_VOLUME_RATIO * brain_mask.sum()),
        space=grid.space,
        contrast=contrast,
        lesion_mask=None if lesion_mask is None else torch.as_tensor(lesion_mask).contiguous(),
    )


def compute_brain_mask(image: np.ndarray, voxel_mm: float, contrast: ContrastName) -> np.ndarray:
    """Segment an isotropic T1w `image`, or return the nonzero region of a skull-stripped one of another contrast."""
    if contrast == "T1w":
        return segment_brain(image, voxel_mm)
    if (image == 0).mean() <= MIN_STRIPPED_ZERO_FRACTION or _measure_skull(image, voxel_mm) > MIN_SKULL_DARK_FRACTION:
        raise KsurfError(
            f"this {contrast} scan is not skull-stripped and has no brain mask, and ksurf extracts the brain only from "
            "T1w. Add a mask named NAME_brainmask.nii.gz beside it, or set the voxels outside the brain to zero."
        )
    return ndimage.binary_fill_holes(image > 0)


def resample_lesion_mask(lesions: Volume, grid: Grid, brain_mask: np.ndarray) -> np.ndarray:
    """Resample a lesion mask to `grid`. All positive labels count; a probability map is cut at half its maximum."""
    values = lesions.data[lesions.data > 0]
    if (values == np.rint(values)).all():
        lesions = Volume(lesions.data > 0, lesions.affine)
    lesion_mask = resample_mask(lesions, grid)
    # The source's own voxel centers are tested, as resampling drops those outside `grid` and very small lesions.
    mapping = np.linalg.solve(grid.affine, lesions.affine)[:3]
    indices = mapping[:, :3] @ np.array(np.nonzero(lesions.data > lesions.data.max() / 2)) + mapping[:, 3:]
    is_in_brain = ndimage.map_coordinates(brain_mask, indices, order=0, mode="grid-constant")
    if is_in_brain.size and is_in_brain.mean() < MIN_LESION_OVERLAP:
        raise KsurfError(
            f"only {is_in_brain.mean():.0%} of the lesion mask is inside the brain. "
            "Register the lesion mask to this scan, or include the lesions in the brain mask."
        )
    return lesion_mask


def resample_mask(mask: Volume, grid: Grid) -> np.ndarray:
    """Binarize `mask` at half of its maximum, and resample it to a boolean array on `grid`."""
    binary_mask = Volume(mask.data > mask.data.max() / 2, mask.affine)
    return resample_volume(binary_mask, grid, linear=True).data > 0.5


def _check_volume(volume: Volume, grid: Grid) -> None:
    if grid.fov_mm.min() < MIN_FOV_MM:
        raise KsurfError(
            f"the field of view is {format_dimensions(grid.fov_mm)} mm, under {MIN_FOV_MM} mm along one axis. "
            "Simulation needs a 3D scan of the whole brain."
        )
    minimum = volume.data.min()
    maximum = volume.data.max()
    if minimum < maximum and not ((volume.data > minimum) & (volume.data < maximum)).any():
        raise KsurfError("the volume has only two values, so it is a mask. Give the scan that the mask belongs to.")


def _measure_skull(image: np.ndarray, voxel_mm: float) -> float:
    """Return the largest fraction of dark voxels in a layer under the surface of the nonzero region."""
    stride = max(1, round(SKULL_SEARCH_VOXEL_MM / voxel_mm))
    coarse = image[::stride, ::stride, ::stride]
    depth_mm = compute_depth_mm(ndimage.binary_fill_holes(ndimage.binary_closing(coarse > 0)), stride * voxel_mm)
    layer_indices = np.digitize(depth_mm - stride * voxel_mm / 2, SKULL_LAYER_EDGES_MM)  # from the voxels' faces
    interior = coarse[layer_indices == len(SKULL_LAYER_EDGES_MM)]
    if not interior.size:
        return 0.0
    is_dark = coarse < MAX_SKULL_INTENSITY * np.median(interior)
    fractions = np.bincount(layer_indices.ravel(), is_dark.ravel()) / np.bincount(layer_indices.ravel()).clip(1)
    return float(fractions[1:-1].max())


def _sample_brain_voxels(
    brain_mask: np.ndarray, healthy_mask: np.ndarray, voxel_mm: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices (sample, 3) of random brain voxels, and of the deeper half of those in `healthy_mask`."""
    flat_indices = np.random.default_rng(0).choice(np.flatnonzero(brain_mask), BRAIN_SAMPLE_COUNT)
    voxels = np.column_stack(np.unravel_index(flat_indices, brain_mask.shape))
    coarse_mask = brain_mask[::DEPTH_STRIDE, ::DEPTH_STRIDE, ::DEPTH_STRIDE]
    healthy_voxels = voxels[healthy_mask[tuple(voxels.T)]]
    depth_mm = compute_depth_mm(coarse_mask, DEPTH_STRIDE * voxel_mm)[tuple(healthy_voxels.T // DEPTH_STRIDE)]
    return voxels, healthy_voxels[depth_mm >= np.median(depth_mm)]
