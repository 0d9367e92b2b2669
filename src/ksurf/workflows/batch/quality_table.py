"""The quality control (QC) table of a batch: one row for each scan, with failed and flagged scans first."""

import csv
import statistics
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import msgspec

from ksurf.core.errors import KsurfError
from ksurf.core.parameters import format_for_cli
from ksurf.core.provenance import ResultRecord
from ksurf.core.tissues import VOLUME_NAMES
from ksurf.enhancement.result_cache import read_result_record
from ksurf.enhancement.result_ownership import has_signature
from ksurf.outputs.atomic import atomic_output
from ksurf.outputs.locking import lock_for_writing
from ksurf.reporting.tables import format_text, unescape_formula, write_table
from ksurf.workflows.batch.jobs import Job, JobResult

QUALITY_TABLE_NAME = "ksurf_quality.tsv"
QUALITY_REPORT_NAME = "ksurf_quality.html"
MAX_UNCERTAINTY_RATIO = 1.3  # to the median of the scan's group
MIN_GROUP_SIZE = 4  # for that median to count
STATUS_ORDER = ("failed", "out of date", "not run", "done")


class QualityRow(msgspec.Struct, frozen=True, kw_only=True):
    """One row of the table, in column order. The fields with defaults need a result."""

    label: str = msgspec.field(name="scan")
    status: str
    cause: str
    qc_flags: str = msgspec.field(default="", name="doubts")
    snr: float | None = None
    uncertainty: float | None = None
    agreement: float | None = None
    voxel_mm: str = ""
    sampling_fraction: float | None = msgspec.field(default=None, name="sampled_share")
    method: str | None = None
    model_sha256: str | None = None


# The table has these further columns if a result has volumes: a volume's name, and the field of its estimate.
VOLUME_COLUMNS = {
    f"{name}_ml{suffix}": (name, field)
    for name in VOLUME_NAMES
    for suffix, field in (("", "value"), ("_low", "low"), ("_high", "high"))
}
COLUMNS = [field.encode_name for field in msgspec.structs.fields(QualityRow)]
SUMMARY_SIGNATURES = {
    QUALITY_TABLE_NAME: [("\t".join(names) + "\n").encode() for names in (COLUMNS, [*COLUMNS, *VOLUME_COLUMNS])],
    QUALITY_REPORT_NAME: [b"<title>ksurf cohort</title>"],
}


def rank_results(results: Sequence[JobResult]) -> list[tuple[JobResult, QualityRow]]:
    """Pair each result with its row, sorted by status, then by descending QC flag count and uncertainty."""
    group_medians = _compute_group_medians(results)
    entries = []
    for result in results:
        qc_flags = [] if result.record is None else _find_qc_flags(result.record, group_medians.get(result.job.group))
        row = _build_row(result, qc_flags)
        sort_key = (STATUS_ORDER.index(row.status), -len(qc_flags), -(row.uncertainty or 0))
        entries.append((sort_key, result, row))
    entries.sort(key=lambda entry: entry[0])
    return [(result, row) for _, result, row in entries]


def is_own_summary(path: Path) -> bool:
    """Return whether `path` is a quality table or report as ksurf writes it. An added column makes it the user's."""
    try:
        return any(has_signature(path, signature) for signature in SUMMARY_SIGNATURES.get(path.name, ()))
    except OSError:
        return False


def check_summary_writable(path: Path) -> None:
    if path.exists() and not is_own_summary(path):
        raise KsurfError(f"{path} exists and is not as ksurf wrote it. Move it, or choose another output directory.")


def write_quality_table(results: Sequence[JobResult], directory: Path) -> Path:
    """Write the table and return its path. If it changes, delete the quality report, which would be stale."""
    table_path = directory / QUALITY_TABLE_NAME
    report_path = directory / QUALITY_REPORT_NAME

    def find_superseded(staging_directory: Path) -> list[Path]:
        check_summary_writable(table_path)
        new_content = (staging_directory / QUALITY_TABLE_NAME).read_bytes()
        is_unchanged = table_path.exists() and table_path.read_bytes() == new_content
        return [report_path] if is_own_summary(report_path) and not is_unchanged else []

    rows = [msgspec.to_builtins(row) | _get_volume_cells(result.record) for result, row in rank_results(results)]
    with atomic_output(directory, find_superseded) as staging_directory:
        write_table(rows, staging_directory / QUALITY_TABLE_NAME)
    return table_path


def update_quality_table(results: Sequence[JobResult], directory: Path) -> Path | None:
    """Merge `results` into the table, keeping the rows of other runs whose failure or result is still valid.

    Return the table's path, or None if there is nothing to merge.
    """
    results = [result for result in results if result.status != "ignored"]
    if not results:
        return None
    labels = {format_text(result.label) for result in results}
    labels |= {format_text(result.job.label) for result in results}
    with lock_for_writing(directory):
        earlier_results = [result for result in _read_quality_table(directory) if result.label not in labels]
        return write_quality_table([*earlier_results, *results], directory)


def _compute_group_medians(results: Sequence[JobResult]) -> dict[str, float]:
    """Return the median relative uncertainty of each group that has `MIN_GROUP_SIZE` results or more."""
    uncertainties = defaultdict(list)
    for result in results:
        if result.record is not None and result.record.quality.uncertainty:
            uncertainties[result.job.group].append(result.record.quality.uncertainty)
    return {
        group: statistics.median(values) for group, values in uncertainties.items() if len(values) >= MIN_GROUP_SIZE
    }


def _find_qc_flags(record: ResultRecord, group_median: float | None) -> list[str]:
    qc_flags = [format_for_cli(warning) for warning in record.warnings]
    uncertainty = record.quality.uncertainty or 0
    if group_median and uncertainty > MAX_UNCERTAINTY_RATIO * group_median:
        qc_flags.append(f"The uncertainty is {uncertainty / group_median:.1f} times the median of comparable scans.")
    return qc_flags


def _build_row(result: JobResult, qc_flags: list[str]) -> QualityRow:
    record = result.record
    if record is None:
        return QualityRow(label=result.label, status=result.status, cause=result.redacted_cause)
    return QualityRow(
        label=result.label,
        status="done",  # also for a result from the cache
        cause="",
        qc_flags=" ".join(qc_flags),
        snr=record.input.snr,
        uncertainty=record.quality.uncertainty,
        agreement=record.quality.agreement,
        voxel_mm=" x ".join(f"{size:.3g}" for size in record.input.voxel_mm),
        sampling_fraction=record.input.sampling_fraction,
        method=record.method,
        model_sha256=record.model.sha256,
    )


def _get_volume_cells(record: ResultRecord | None) -> dict[str, float]:
    if record is None or record.volumes_ml is None:
        return {}
    return {column: getattr(record.volumes_ml[name], field) for column, (name, field) in VOLUME_COLUMNS.items()}


def _read_quality_table(directory: Path) -> list[JobResult]:
    """Return the table's failures, and those of its results whose record still exists."""
    path = directory / QUALITY_TABLE_NAME
    if not is_own_summary(path):
        return []
    results = []
    with path.open(newline="", encoding="utf-8", errors="replace") as file:
        for row in csv.DictReader(file, delimiter="\t", restval=""):
            job = Job(unescape_formula(row["scan"]), Path(), directory, {})
            if row["status"] == "failed":
                results.append(JobResult(job, "failed", cause=row["cause"]))
            elif record := read_result_record(directory / f"{job.label}.json"):
                results.append(JobResult(job, "done", record))
    return results
