"""The network runs again only if the brain mask shows that the intensity scale was far off."""

from unittest import mock

import pytest

import ksurf
from ksurf.methods.cascade import method
from ksurf.methods.tissue_map import TissueMap


@pytest.mark.parametrize(("scale_error", "expected_count"), [(1.45, 1), (0.7, 1), (2.0, 2), (0.5, 2)])
def test_pass_count_depends_on_the_scale_error(noisy_volume, monkeypatch, scale_error, expected_count):
    run_cascade = mock.Mock(wraps=method._run_cascade)
    monkeypatch.setattr(method, "_run_cascade", run_cascade)
    scales = iter([scale_error, 1.0])
    monkeypatch.setattr(
        TissueMap, "measure_brain_intensity", lambda *_: next(scales) * run_cascade.call_args.args[1].intensity_scale
    )
    ksurf.enhance(noisy_volume)
    assert run_cascade.call_count == expected_count
