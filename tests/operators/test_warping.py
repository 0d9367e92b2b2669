from functools import partial

import numpy as np
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from nibabel.affines import apply_affine

from ksurf.operators.warping import warp_volumes
from tests.fusion.helpers import create_motion
from tests.phantoms import compute_world_coordinates, create_oblique_grid

VECTORS = st.tuples(*[st.floats(-20, 20)] * 3)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(VECTORS, VECTORS)
def test_warped_coordinates_are_the_transformed_ones(rotation_degrees, shift_mm):
    source, target = create_oblique_grid((21, 19, 9)), create_oblique_grid((18, 7, 5), (1.3, 2.9, 3.1))
    motion = create_motion(rotation_degrees, shift_mm)
    coordinates = torch.as_tensor(compute_world_coordinates(source)).movedim(-1, 0)
    actual, is_inside = warp_volumes(coordinates, source.affine, target, partial(apply_affine, motion))
    expected = apply_affine(motion, compute_world_coordinates(target))
    indices = apply_affine(np.linalg.inv(source.affine), expected)
    depth = np.minimum(indices, np.subtract(source.shape, 1) - indices).min(-1)
    np.testing.assert_allclose(actual.movedim(0, -1)[depth > 0], expected[depth > 0], atol=1e-3)
    assert is_inside[depth > -0.49].all()
    assert not is_inside[depth < -0.51].any()
