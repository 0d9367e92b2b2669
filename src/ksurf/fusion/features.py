"""The coarse images of one reconstruction, by which scans are registered and compared."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from nibabel.affines import apply_affine

from ksurf.core.geometry import Volume
from ksurf.methods.reconstruction import Reconstruction
from ksurf.operators.resampling import gaussian_filter, resample_volume, sample_trilinear
from ksurf.operators.segmentation import FOREGROUND_THRESHOLD

VOXEL_MM = 2.0
OUTLINE_VOXEL_MM = 5.0
MAX_OUTLINE_INTENSITY = 1.3  # so that a bright scalp does not dominate
MAX_INTENSITY = 3.0
DENOISING_SIGMA_MM = 1.2
DETAIL_SIGMA_MM = 8.0
FOLDING_SIGMA_MM = 3.5
DETAIL_FLOOR = 0.3  # added to the local mean, by which the detail is divided
SAMPLE_COUNT = 20_000
MIN_BRAIN_ML = 10.0


@dataclass(frozen=True, eq=False)
class Features:
    """`image` has `VOXEL_MM` and is in units of the intensity scale. `mask` is the brain or, failing that, the head."""

    image: Volume
    mask: np.ndarray

    @classmethod
    def from_reconstruction(cls, reconstruction: Reconstruction) -> Self:
        grid = reconstruction.image.grid.with_voxel_size(VOXEL_MM)
        data = resample_volume(reconstruction.image, grid, linear=True).data
        data = (data - get_background(reconstruction)) / reconstruction.intensity_scale
        masks = [data > FOREGROUND_THRESHOLD, np.ones(grid.shape, bool)]
        if reconstruction.tissues is not None:
            masks.insert(0, reconstruction.tissues.compute_brain_mask(grid))
        mask = next((mask for mask in masks if mask.sum() * VOXEL_MM**3 >= 1000 * MIN_BRAIN_ML), masks[-1])
        return cls(Volume(data.clip(max=MAX_INTENSITY), grid.affine), mask)

    @cached_property
    def outline(self) -> Volume:
        """A blurred image with little tissue contrast, whose registration converges from far away."""
        clipped = Volume(self.image.data.clip(max=MAX_OUTLINE_INTENSITY), self.image.affine)
        return resample_volume(clipped, clipped.grid.with_voxel_size(OUTLINE_VOXEL_MM), linear=True)

    @cached_property
    def detail(self) -> Volume:
        """The band-pass image over the local mean, which shading does not change."""
        return self._filter_band(DETAIL_SIGMA_MM)

    @cached_property
    def folding(self) -> Volume:
        """A finer band than `detail`. It shows the cortical folds, which differ between persons and hemispheres."""
        return self._filter_band(FOLDING_SIGMA_MM)

    def _filter_band(self, sigma_mm: float) -> Volume:
        image = torch.as_tensor(self.image.data)
        fine, coarse = (gaussian_filter(image, [size / VOXEL_MM] * 3) for size in (DENOISING_SIGMA_MM, sigma_mm))
        return Volume(((fine - coarse) / (coarse + DETAIL_FLOOR)).numpy(), self.image.affine)

    @cached_property
    def points(self) -> np.ndarray:
        """The world coordinates (sample, 3) of random positions in `mask`."""
        rng = np.random.default_rng(0)
        indices = np.unravel_index(np.sort(rng.choice(np.flatnonzero(self.mask), SAMPLE_COUNT)), self.mask.shape)
        return apply_affine(self.image.affine, np.column_stack(indices) + rng.uniform(-0.5, 0.5, (SAMPLE_COUNT, 3)))

    def contains_points(self, points: np.ndarray) -> np.ndarray:
        """Return which of the world coordinates `points` lie between the outermost voxels."""
        indices = apply_affine(np.linalg.inv(self.image.affine), points)
        return ((indices >= 0) & (indices <= np.subtract(self.mask.shape, 1))).all(-1)


def get_background(reconstruction: Reconstruction) -> float:
    """Return the intensity of air, which is negative only for an image with an offset that was not repaired."""
    return min(0.0, float(reconstruction.image.data.min()))


def sample_points(volume: Volume, points: np.ndarray) -> np.ndarray:
    """Interpolate `volume` linearly at the world coordinates `points` (sample, 3)."""
    indices = torch.as_tensor(apply_affine(np.linalg.inv(volume.affine), points), dtype=torch.float32)
    return sample_trilinear(torch.as_tensor(volume.data)[None], indices[None, None]).flatten().numpy()
