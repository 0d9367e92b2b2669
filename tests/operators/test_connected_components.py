"""Connected components equal those of SciPy."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from ksurf.operators.connected_components import label_components


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.tuples(*[st.integers(1, 16)] * 3), st.sampled_from([0, 0.2, 0.31, 0.5, 1]), st.integers(0, 1000))
def test_partition_matches_scipy(shape, density, seed):
    mask = np.random.default_rng(seed).random(shape) < density
    labels = label_components(mask)
    expected, component_count = ndimage.label(mask)
    np.testing.assert_array_equal(labels > 0, mask)
    assert len(set(zip(labels[mask], expected[mask], strict=True))) == len(set(labels[mask])) == component_count
