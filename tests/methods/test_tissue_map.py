import numpy as np
import pytest

import ksurf
from ksurf.methods.tissue_map import TissueMap, create_block_grid

GRID = ksurf.Grid.create_centered((80, 60, 40), (1, 1, 1))
BRAIN_BLOCKS = np.s_[5:25, 4:26, 5:35]
BRAIN_VOXELS = np.s_[10:50, 8:52, 5:35]


def create_tissue_map(*regions):
    """Each region is the index of a tissue, and its blocks."""
    labels = np.zeros((40, 30, 40), int)
    for label, blocks in regions:
        labels[blocks] = label
    return TissueMap(np.moveaxis(np.eye(5, dtype=np.float32)[labels], -1, 0), create_block_grid(GRID).affine)


def test_mask_covers_the_pixels_of_its_blocks():
    expected = np.zeros(GRID.shape, bool)
    expected[BRAIN_VOXELS] = True
    np.testing.assert_array_equal(create_tissue_map((3, BRAIN_BLOCKS)).compute_brain_mask(GRID), expected)


def test_labels_and_volumes_count_each_tissue():
    tissues = create_tissue_map((3, BRAIN_BLOCKS), (4, np.s_[10:15, 10:15, 10:20]))
    labels = tissues.compute_labels(GRID)
    assert (labels[25, 25, 15], labels[12, 40, 30], labels[60, 25, 15]) == (4, 3, 0)
    assert tissues.measure_volumes() == pytest.approx([0, 0, 40 * 44 * 30 / 1000 - 1, 1])


def test_volumes_count_partial_voxels():
    tissues = create_tissue_map((2, BRAIN_BLOCKS))
    assert TissueMap(0.25 * tissues.fractions, tissues.affine).measure_volumes()[1] == pytest.approx(
        40 * 44 * 30 / 4000
    )


def test_brain_intensity_excludes_csf_and_scalp():
    tissues = create_tissue_map((1, BRAIN_BLOCKS), (3, np.s_[5:12, 4:26, 5:35]))
    image = np.full(GRID.shape, 9, np.float32)
    image[10:24] = 2
    assert tissues.measure_brain_intensity(ksurf.Volume(image, GRID.affine)) == 2


def test_empty_map_has_no_brain():
    tissues = create_tissue_map()
    assert not tissues.compute_brain_mask(GRID).any()
    assert tissues.measure_brain_intensity(ksurf.Volume(np.ones(GRID.shape, np.float32), GRID.affine)) is None
