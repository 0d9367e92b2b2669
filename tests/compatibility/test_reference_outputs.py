"""The same input gives the numbers that 0.2.0 gave."""

import numpy as np
import pytest

from . import scenarios
from .helpers import assert_contains_layout, assert_matches_references

# Relative L2 errors.
ENHANCEMENT_TOLERANCE = 1e-4
SIMULATION_TOLERANCE = 2e-4
TRAINING_TOLERANCE = 1e-2


@pytest.mark.parametrize(("model", "scan_kind"), scenarios.ENHANCEMENTS)
def test_enhance_matches_reference(load_references, model, scan_kind):
    actual = scenarios.compute_enhancement(model, scan_kind)
    expected = load_references(f"enhance.{model}.{scan_kind}")
    assert_matches_references(actual, expected, ENHANCEMENT_TOLERANCE)


@pytest.mark.parametrize("name", scenarios.SIMULATIONS)
def test_seeded_simulation_matches_reference(load_references, name):
    expected = load_references(f"simulate.{name}")
    assert_matches_references(scenarios.compute_simulation(name), expected, SIMULATION_TOLERANCE)


def test_resumed_paper_training_matches_reference(load_references, snapshot):
    assert_matches_references(scenarios.resume_training("paper"), load_references("resume.paper"), TRAINING_TOLERANCE)
    assert_contains_layout("resumed/paper", snapshot["directories"]["resumed/paper"])


def test_resumed_cascade_training_continues_from_its_checkpoint(load_references, snapshot):
    """The batches differ from those of 0.2.0, but the stored weights, momentum and schedule shape the update."""
    actual = scenarios.resume_training("cascade")
    expected = load_references("resume.cascade")
    assert actual["step"] == expected["step"]
    for name in ("network/update", "average/update"):
        assert np.linalg.norm(actual[name]) == pytest.approx(np.linalg.norm(expected[name]), rel=0.2)
        assert np.corrcoef(actual[name], expected[name])[0, 1] > 0.5
    assert_contains_layout("resumed/cascade", snapshot["directories"]["resumed/cascade"])
