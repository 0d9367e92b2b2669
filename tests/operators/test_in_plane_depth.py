"""The in-plane depth equals that of SciPy's hole filling and distance transform."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from ksurf.operators.in_plane_depth import compute_in_plane_depth


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    shape=st.tuples(st.integers(1, 40), st.integers(1, 40), st.integers(1, 3)),
    density=st.sampled_from([0, 0.3, 0.42, 0.6, 0.9, 1]),
    pixel_mm=st.tuples(st.floats(0.5, 4), st.floats(0.5, 4)),
    seed=st.integers(0, 1000),
)
def test_depth_matches_scipy(shape, density, pixel_mm, seed):
    mask = np.random.default_rng(seed).random(shape) < density
    depth = compute_in_plane_depth(mask, pixel_mm)
    for index in range(shape[2]):
        expected = ndimage.distance_transform_edt(ndimage.binary_fill_holes(np.pad(mask[..., index], 1)), pixel_mm)
        np.testing.assert_allclose(depth[..., index], expected[1:-1, 1:-1], rtol=1e-12)
