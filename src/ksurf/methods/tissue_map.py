"""The tissue fractions that a cascade predicts, and the brain mask and brain intensity that follow from them."""

from dataclasses import dataclass

import numpy as np

from ksurf.core.geometry import Grid, Volume
from ksurf.core.tissues import TISSUE_NAMES
from ksurf.operators.resampling import resample_volume

BLOCK_SIZE = 2  # the fractions are predicted for blocks of this many pixels along each in-plane axis
MASK_THRESHOLD = 0.5
MIN_PARENCHYMA_FRACTION = 0.8
MIN_PARENCHYMA_ML = 10.0  # for a reliable median


@dataclass(frozen=True, eq=False)
class TissueMap:
    """`fractions` has shape (tissue, x, y, z) in the order of `TISSUE_NAMES`, and sums to 1 in each voxel."""

    fractions: np.ndarray
    affine: np.ndarray

    @property
    def grid(self) -> Grid:
        return Grid(self.fractions.shape[1:], self.affine)

    def get_fraction(self, *names: str) -> Volume:
        """Return the summed fraction of the tissues `names`."""
        return Volume(self.fractions[[TISSUE_NAMES.index(name) for name in names]].sum(0), self.affine)

    def compute_brain_mask(self, grid: Grid) -> np.ndarray:
        """Return the mask of all tissues, CSF included."""
        return resample_volume(Volume(1 - self.fractions[0], self.affine), grid, linear=True).data > MASK_THRESHOLD

    def compute_labels(self, grid: Grid) -> np.ndarray:
        """Return the index in `TISSUE_NAMES` of each brain voxel's largest fraction, and 0 outside the brain."""
        labels = np.zeros(grid.shape, np.uint8)
        largest = np.zeros(grid.shape, np.float32)
        for label, fraction in enumerate(self.fractions[1:], 1):
            values = resample_volume(Volume(fraction, self.affine), grid, linear=True).data
            np.copyto(labels, label, where=values > largest)
            np.maximum(largest, values, out=largest)
        return labels * self.compute_brain_mask(grid)

    def measure_volumes(self) -> list[float]:
        """Return the volume in ml of each tissue but the background, with partial voxels."""
        voxel_ml = abs(np.linalg.det(self.affine[:3, :3])) / 1000
        return (self.fractions[1:].sum((1, 2, 3), dtype=np.float64) * voxel_ml).tolist()

    def measure_brain_intensity(self, image: Volume) -> float | None:
        """Return the median of `image` in gray and white matter, or None if there is too little of them."""
        parenchyma = resample_volume(self.get_fraction("grey_matter", "white_matter"), image.grid, linear=True)
        values = image.data[parenchyma.data > MIN_PARENCHYMA_FRACTION]
        if values.size * image.grid.voxel_mm.prod() < 1000 * MIN_PARENCHYMA_ML:
            return None
        median = float(np.median(values))
        return median if median > 0 else None


def create_block_grid(grid: Grid) -> Grid:
    """Return the grid of the blocks of `BLOCK_SIZE` voxels along the first two axes of `grid`."""
    block_to_voxel = np.diag([BLOCK_SIZE, BLOCK_SIZE, 1.0, 1.0])
    block_to_voxel[:2, 3] = (BLOCK_SIZE - 1) / 2
    nx, ny, nz = grid.shape
    return Grid((-(-nx // BLOCK_SIZE), -(-ny // BLOCK_SIZE), nz), grid.affine @ block_to_voxel)
