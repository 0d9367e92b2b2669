from dataclasses import replace

import numpy as np
import pytest
from nibabel.affines import apply_affine

import ksurf
from ksurf.core.diagnostics import Diagnostic
from ksurf.core.geometry import AxisTransform
from ksurf.flags.finding import Finding
from tests.fusion.helpers import create_motion, create_scan, fuse_quickly, list_codes, measure_error
from tests.phantoms import compute_kspace

MOTIONS = [create_motion((9, -8, 9), (5, -4, 3)), create_motion((-4, 5, 2), (-3, 2, 4))]
ORIGIN_MM = np.array([130, -70, 40])
CORNERS_MM = 20 * np.array([[1, 1, 1], [-1, 1, -1], [1, -1, -1], [-1, -1, 1]])


@pytest.fixture(scope="module")
def scans():
    return [
        create_scan("axial"),
        create_scan("coronal", MOTIONS[0], gain=40, origin_mm=ORIGIN_MM),
        create_scan("sagittal", MOTIONS[1], gain=0.2),
    ]


@pytest.fixture(scope="module")
def fused(scans):
    return fuse_quickly(scans)


@pytest.fixture(scope="module")
def single(scans):
    return ksurf.enhance(scans[0], method="zero-filled")


def test_fusion_reduces_error_in_space_and_units_of_first_scan(fused, single):
    np.testing.assert_allclose(fused.enhanced.affine, single.enhanced.affine)
    assert measure_error(fused) < 0.75 * measure_error(single)
    assert list_codes(fused) == list_codes(single)


def test_record_gives_transform_gain_and_weight_of_each_scan(fused):
    records = fused.provenance["fusion"]
    expected_points = [apply_affine(MOTIONS[0], CORNERS_MM) + ORIGIN_MM, apply_affine(MOTIONS[1], CORNERS_MM)]
    for record, expected, gain in zip(records[1:], expected_points, (40, 0.2), strict=True):
        registration = record["registration"]
        assert np.abs(apply_affine(np.array(registration["transform"]), CORNERS_MM) - expected).max() < 0.5
        assert registration["gain"] == pytest.approx(1 / gain, rel=0.03)
    assert records[1]["registration"]["rotation_degrees"] == pytest.approx(15, abs=1)
    assert [record["weight"] for record in records] == pytest.approx([1 / 3] * 3, abs=0.1)


def test_result_does_not_depend_on_storage_order(scans, fused):
    reoriented = [scan.reorient(AxisTransform((2, 0, 1), (True, False, True))) for scan in scans]
    np.testing.assert_allclose(fuse_quickly(reoriented).enhanced.data, fused.enhanced.data, atol=0.03)


def test_kspace_is_fused_with_images(scans, fused):
    kspace = compute_kspace(scans[1].data, axes=(0, 2))
    coronal = ksurf.from_array(kspace, affine=scans[1].affine, axes="x,y,z", fourier="xz")
    assert measure_error(fuse_quickly([scans[0], coronal, scans[2]])) < 1.1 * measure_error(fused)


def test_shading_of_other_scans_is_removed(scans, fused):
    shading = np.exp(np.linspace(-0.4, 0.4, scans[1].shape[0], dtype=np.float32))[:, None, None]
    shaded = replace(scans[1], data=scans[1].data * shading)
    assert measure_error(fuse_quickly([scans[0], shaded, scans[2]])) < 1.1 * measure_error(fused)


def test_distortion_is_corrected(scans, single):
    def distort(points):
        return points + 3 * (points[..., [1, 2, 0]] / 30) ** 2

    result = fuse_quickly([scans[0], create_scan("coronal", distort=distort)])
    assert result.provenance["fusion"][1]["registration"]["distortion_mm"] > 0.5
    assert measure_error(result) < 0.9 * measure_error(single)


def test_uncertainty_is_higher_where_one_scan_covers_the_head(scans, single):
    coronal = create_scan("coronal")
    posterior_half = replace(coronal, data=coronal.data[:, :12])
    ratio = fuse_quickly([scans[0], posterior_half]).uncertainty.data / single.uncertainty.data
    assert np.median(ratio[30:54, 22:40, 30:50]) < 0.9
    assert np.median(ratio[30:54, 56:74, 30:50]) == pytest.approx(1, abs=0.05)


def test_grid_extends_to_head_that_only_another_scan_covers(scans):
    lower_part = replace(scans[0], data=scans[0].data[..., :13])
    enhanced = fuse_quickly([lower_part, scans[2]]).enhanced
    vertex_index = np.rint(apply_affine(np.linalg.inv(enhanced.affine), (0, 0, 20))).astype(int)
    assert enhanced.data[tuple(vertex_index)] > 0.6


def test_like_sets_output_grid(scans):
    grid = ksurf.Grid.create_centered((30, 30, 30), (-2, 2, 2))
    result = fuse_quickly(scans[:2], like=grid)
    np.testing.assert_array_equal(result.enhanced.affine, grid.affine)
    assert result.uncertainty.shape == grid.shape


def create_foreign_scan(kind, scans):
    coronal = create_scan("coronal")
    return {
        "other_person": create_scan("coronal", person=1),
        "mirrored": replace(coronal, data=coronal.data[::-1].copy()),
        "inverted": replace(coronal, data=np.where(coronal.data > 0.5, 2 - coronal.data, coronal.data)),
        "stated_contrast": ksurf.from_array(coronal.data, affine=coronal.affine, contrast="FLAIR"),
        "copy": scans[0],
    }[kind]


@pytest.mark.parametrize(
    ("kind", "cause"),
    [
        ("other_person", "mismatch"),
        ("mirrored", "mismatch"),
        ("inverted", "mismatch"),
        ("stated_contrast", "other_contrast"),
        ("copy", "duplicate"),
    ],
)
def test_foreign_scan_is_never_blended_in(scans, single, kind, cause):
    first = ksurf.from_array(scans[0].data, affine=scans[0].affine, contrast="T1w")
    result = fuse_quickly([first, create_foreign_scan(kind, scans)])
    np.testing.assert_array_equal(result.enhanced.data, single.enhanced.data)
    assert [(item["weight"], item["left_out_cause"]) for item in result.provenance["fusion"]] == [(1, None), (0, cause)]
    assert "scan_left_out" in list_codes(result)
    assert any(warning.startswith("Scan 2 was left out") for warning in result.warnings)


@pytest.mark.parametrize("index", [0, 1])
def test_scan_with_motion_is_left_out(scans, index):
    flagged = Finding(warning=Diagnostic("motion", "Motion."))
    findings = iter([[flagged] * (number == index) for number in range(3)])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("ksurf.enhancement.single_scan.detect_defects", lambda *_, **__: next(findings))
        records = fuse_quickly(scans).provenance["fusion"]
    assert [record["left_out_cause"] for record in records] == ["motion" if n == index else None for n in range(3)]
    assert records[index]["weight"] == 0


@pytest.mark.parametrize("count", [0, 1, 7])
def test_scan_count_is_limited(scans, count):
    with pytest.raises(ksurf.KsurfError, match=f"2 to 6 scans.*got {count}"):
        ksurf.fuse([scans[0]] * count)


def test_one_path_is_a_type_error():
    with pytest.raises(TypeError, match="list of scans"):
        ksurf.fuse("scan.nii.gz")
