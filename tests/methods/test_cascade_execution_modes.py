"""The shipped cascade gives the same image in slabs, in bfloat16 and on a GPU."""

import numpy as np
import pytest
import torch

import ksurf
from ksurf.core.devices import has_fast_bfloat16
from ksurf.methods.cascade.layers import EMBEDDING_SIZE, ResidualBlock
from tests.enhancement.helpers import KSPACE_OPTIONS, create_undersampled_scan
from tests.phantoms import compute_kspace, compute_relative_error, create_coil_images, create_phantom


def test_slab_boundaries_do_not_change_the_image(monkeypatch):
    image = create_phantom(ksurf.Grid.create_centered((12, 12, 110), (2, 2, 1))).data
    kspace = compute_kspace(create_coil_images(image, noise=2), (1, 2))
    scan = ksurf.from_array(kspace, **KSPACE_OPTIONS | {"voxel_size": (2, 2, 2.5)})
    expected = ksurf.enhance(scan).enhanced.data
    monkeypatch.setattr("ksurf.methods.cascade.layers.SLAB_PIXELS", 1)
    tolerance = 2 if has_fast_bfloat16(torch.device("cpu")) else 0.01
    assert np.abs(ksurf.enhance(scan).enhanced.data - expected).max() < tolerance


@pytest.mark.parametrize("slice_count", [1, 2, 3, 6, 7])
def test_chunked_block_matches_training_pass(monkeypatch, slice_count):
    monkeypatch.setattr("ksurf.methods.cascade.layers.CHUNK_ELEMENTS", 1)
    torch.manual_seed(slice_count)
    block = ResidualBlock(4)
    torch.nn.init.normal_(block.steering.weight, std=0.1)
    features = torch.randn(slice_count, 4, 6, 5)
    embedding = torch.randn(1, EMBEDDING_SIZE)
    expected = block(features, embedding).detach()
    with torch.inference_mode():
        torch.testing.assert_close(block(features, embedding), expected)


@pytest.mark.slow
def test_bfloat16_matches_float32(monkeypatch):
    scan = create_undersampled_scan(coil_count=2)
    monkeypatch.setattr("ksurf.methods.cascade.method.has_fast_bfloat16", lambda _: False)
    expected = ksurf.enhance(scan).enhanced.data
    monkeypatch.setattr("ksurf.methods.cascade.method.has_fast_bfloat16", lambda _: True)
    assert 0 < compute_relative_error(ksurf.enhance(scan).enhanced.data, expected) < 0.01


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
def test_cuda_matches_cpu():
    scan = create_undersampled_scan(coil_count=2)
    expected = ksurf.enhance(scan, device="cpu").enhanced.data
    assert compute_relative_error(ksurf.enhance(scan, device="cuda").enhanced.data, expected) < 0.01
