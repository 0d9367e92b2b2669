import numpy as np
import pytest
from nibabel.affines import apply_affine

import ksurf
from ksurf.datasets.subjects import load_subject
from tests.phantoms import compute_world_coordinates


@pytest.fixture(scope="module")
def subject(subject_directory):
    return load_subject(subject_directory / "sub-1_T1w.nii.gz", 2.0)


@pytest.fixture(scope="module")
def session(subject):
    return ksurf.simulate(subject, planes=["axial", "coronal", "sagittal"], motion=15)


def compute_centroid(volume):
    mask = volume.data > 0.5 * np.percentile(volume.data, 95)
    return compute_world_coordinates(volume.grid)[mask].mean(0)


def test_first_scan_is_that_of_a_plain_simulation(subject, session):
    np.testing.assert_array_equal(session.scan.data, ksurf.simulate(subject).scan.data)


def test_slices_follow_the_planes(session):
    assert [np.abs(scan.grid.directions[:, 2]).argmax() for scan in session.scans] == [2, 1, 0]


def test_recorded_transforms_move_the_head(session):
    first, *others = (compute_centroid(image.compute_zero_filled()) for image in session.images)
    for centroid, transform in zip(others, session.settings["transforms"][1:], strict=True):
        assert np.linalg.norm(centroid - first) > 3
        assert np.linalg.norm(centroid - apply_affine(np.array(transform), first)) < 1.5


@pytest.mark.parametrize("suffix", [".npz", ".h5", ".nii.gz"])
def test_saved_scans_keep_their_geometry(session, tmp_path, suffix):
    session.save(tmp_path / f"head{suffix}")
    actual = ksurf.read(tmp_path / f"head_scan3{suffix}").compute_zero_filled()
    expected = session.images[2].compute_zero_filled()
    np.testing.assert_allclose(compute_centroid(actual), compute_centroid(expected), atol=0.1)


def test_evaluate_fuses_saved_session(session, tmp_path, monkeypatch):
    session.save(tmp_path / "head.npz")
    counts = []

    def enhance_first_scan(scans, **options):
        counts.append(len(scans))
        return ksurf.enhance(scans[0], **options)

    monkeypatch.setattr("ksurf.enhancement.fuse.fuse", enhance_first_scan)
    evaluation = ksurf.evaluate(tmp_path, ["zero-filled"], scans=tmp_path, fuse=True)
    assert counts == [3]
    assert evaluation.subjects[0]["psnr"] > 15  # the first scan, in whose position the reference is


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"planes": "axial,oblique"}, "got 'oblique'"),
        ({"planes": ["axial"] * 7}, "at most 6"),
        ({"motion": -1}, "`motion` must be"),
        ({"planes": "coronal", "scanner": "paper-ind"}, "one axial scan"),
    ],
)
def test_invalid_session_is_rejected(subject, options, message):
    with pytest.raises(ksurf.KsurfError, match=message):
        ksurf.simulate(subject, **options)


def test_session_cannot_be_saved_without_geometry(session, tmp_path):
    with pytest.raises(ksurf.KsurfError, match="no geometry"):
        session.save(tmp_path / "head.cfl")
