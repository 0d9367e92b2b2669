"""Ranking and QC flags of the quality table."""

from pathlib import Path

import pytest
from msgspec.structs import replace

import ksurf
from ksurf.core.provenance import QualityIndicators
from ksurf.workflows.batch.jobs import Job, JobResult
from ksurf.workflows.batch.quality_table import rank_results
from tests.outputs.helpers import read_quality_table, write_nifti


@pytest.fixture(scope="module")
def unoriented_batch(tmp_path_factory):
    directory = tmp_path_factory.mktemp("batch")
    inputs = [write_nifti(directory / f"{seed}.nii", seed) for seed in range(2)]
    return ksurf.enhance_files(inputs, directory, method="zero-filled", unknown_orientation=True)


def test_flagged_scans_come_first(unoriented_batch):
    def create_result(label, uncertainty=0.1, agreement=0.95, warnings=()):
        quality = QualityIndicators(uncertainty, agreement)
        record = replace(unoriented_batch.results[0].record, quality=quality, warnings=list(warnings))
        return JobResult(Job(label, Path(), Path(), {}), "done", record)

    results = [
        create_result("a"),
        create_result("b", uncertainty=0.11),
        create_result("c", uncertainty=0.09, agreement=0.5),  # the agreement raises no flag
        create_result("d", uncertainty=0.2),
        create_result("e", uncertainty=0.08, warnings=["!", "?"]),
    ]
    rows = [row for _, row in rank_results(results)]
    assert [row.label for row in rows] == ["e", "d", "b", "a", "c"]
    assert [bool(row.qc_flags) for row in rows] == [True, True, False, False, False]


def test_warning_in_the_table_names_the_option(unoriented_batch):
    assert "in --axes." in read_quality_table(unoriented_batch.table_path.parent)[0]["doubts"]


def test_write_error_in_the_table_omits_the_output_directory(tmp_path):
    output_directory = tmp_path / "Doe_Jane"
    output_directory.write_text("not a directory")
    (result,) = ksurf.enhance_files(write_nifti(tmp_path / "scan.nii"), output_directory, method="zero-filled").results
    assert "Doe_Jane" in result.cause
    assert "Doe_Jane" not in result.redacted_cause
