"""A simulated session of a subject that the shipped model was not trained on, with its volumes."""

import csv
import json
from dataclasses import replace

import nibabel as nib
import numpy as np
import pytest
from nibabel.affines import apply_affine

import ksurf
from ksurf.datasets.tissue_volumes import measure_reference_volumes
from ksurf.methods.volumetry import name_volumes
from ksurf.metrics.image_quality import compute_coverage, compute_psnr
from tests.methods.cascade.test_shipped_model import SCANNER
from tests.patients import add_reference_noise

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def session(colin_subject):
    return ksurf.simulate(add_reference_noise(colin_subject), SCANNER, planes="Axial, coronal", motion=12)


@pytest.fixture(scope="module")
def fused(session):
    return ksurf.fuse(session.images, like=session.truth.grid)


@pytest.fixture(scope="module")
def derivatives(session, tmp_path_factory):
    directory = tmp_path_factory.mktemp("bids")
    image = session.image.compute_zero_filled()
    for label, data in (("whole", image.data), ("slab", image.data[..., 18:23])):
        path = directory / "study" / f"sub-{label}" / "anat" / f"sub-{label}_T1w.nii.gz"
        path.parent.mkdir(parents=True)
        nib.save(nib.Nifti1Image(data, image.affine), path)
    assert ksurf.bids(directory / "study", directory / "out", segment=True).counts == {"done": 2}
    return directory / "out"


def test_fusion_gains_psnr_with_nominal_coverage(session, fused, derivatives):
    reference, brain_mask = session.truth.data, session.brain.data > 0
    single = nib.load(derivatives / "sub-whole/anat/sub-whole_desc-enhanced_T1w.nii.gz").get_fdata()
    assert compute_psnr(fused.enhanced.data, reference, brain_mask) > compute_psnr(single, reference, brain_mask) + 0.8
    assert 0.85 < compute_coverage(fused.enhanced.data, fused.uncertainty.data, reference, brain_mask) < 0.98
    assert fused.warnings == []


def test_registration_recovers_simulated_motion(session, fused):
    points = apply_affine(session.brain.affine, np.argwhere(session.brain.data)[::1000])
    transforms = (fused.provenance["fusion"][1]["registration"]["transform"], session.settings["transforms"][1])
    actual, expected = (apply_affine(np.array(transform), points) for transform in transforms)
    assert np.linalg.norm(expected - points, axis=1).mean() > 3
    assert np.linalg.norm(actual - expected, axis=1).max() < 0.5


def test_fused_volumes_match_those_of_high_field_scan(colin_subject, fused):
    expected = name_volumes(measure_reference_volumes(colin_subject))
    assert fused.volumes_ml["brain"]["value"] == pytest.approx(expected["brain"], rel=0.05)
    assert fused.volumes_ml["lateral_ventricles"]["value"] == pytest.approx(expected["lateral_ventricles"], rel=0.2)


def test_labels_follow_reference_intensities(session, fused):
    labels = fused.segmentation.data
    background, csf, gray, white, ventricles = (labels == label for label in range(5))
    brain_mask = session.brain.data > 0
    assert 2 * (brain_mask & ~background).sum() / (brain_mask.sum() + (~background).sum()) > 0.93
    means = [session.truth.data[mask].mean() for mask in (ventricles, csf, gray, white)]
    assert max(means[:2]) < means[2] < means[3]


def test_bids_derivative_has_label_map_and_volumes(derivatives):
    stem = derivatives / "sub-whole/anat/sub-whole_desc-T1w_dseg"
    label_map = nib.load(stem.with_suffix(".nii.gz"))
    assert label_map.get_data_dtype() == np.uint8
    assert np.unique(label_map.dataobj).tolist() == [0, 1, 2, 3, 4]
    assert stem.with_suffix(".tsv").read_text().splitlines()[-1] == "4\tlateral_ventricles"
    assert json.loads(stem.with_suffix(".json").read_text())["Sources"] == [
        "bids:raw:sub-whole/anat/sub-whole_T1w.nii.gz"
    ]
    volumes = json.loads((derivatives / "sub-whole/anat/sub-whole_desc-enhanced_T1w.json").read_text())["volumes_ml"]
    assert all(estimate["low"] < estimate["value"] < estimate["high"] for estimate in volumes.values())
    assert volumes["brain"]["value"] == pytest.approx(
        volumes["grey_matter"]["value"] + volumes["white_matter"]["value"]
    )
    with (derivatives / "ksurf_quality.tsv").open() as file:
        cells = {row["scan"][:8]: row["brain_ml"] for row in csv.DictReader(file, delimiter="\t")}
    assert cells == {"sub-whol": f"{volumes['brain']['value']:g}", "sub-slab": "n/a"}
    assert ksurf.bids(derivatives.parent / "study", derivatives).counts == {"skipped": 2}


def test_slab_has_labels_but_no_volumes(derivatives):
    record = json.loads((derivatives / "sub-slab/anat/sub-slab_desc-enhanced_T1w.json").read_text())
    assert record["volumes_ml"] is None
    assert [item["code"] for item in record["diagnostics"] if item["severity"] == "warning"] == ["no_volumes"]
    assert "segmentation" in record["checksums"]


def test_preview_outlines_only_a_segmented_result(fused, tmp_path):
    paths = fused.save(tmp_path, "head", segment=True)
    assert tmp_path / "head_dseg.nii.gz" in paths
    assert (tmp_path / "head_preview.png").read_bytes() == fused.render_png(outline=True) != fused.render_png()
    with pytest.raises(ksurf.KsurfError, match="no calibrated tissue volumes"):
        replace(fused, volume_errors=None).save(tmp_path, "other", segment=True)
