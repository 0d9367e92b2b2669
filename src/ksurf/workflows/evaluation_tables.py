"""The result of an evaluation: scores for each subject, and paired summary statistics for each method."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypedDict

from ksurf.core.errors import KsurfError
from ksurf.io.paths import SUFFIX_PATTERN
from ksurf.metrics.statistics import compute_confidence_interval, compute_sample_std
from ksurf.outputs.identity import SourceIdentity
from ksurf.outputs.ownership import OutputSet
from ksurf.reporting.tables import write_table

# A row of subjects.csv: "subject", "method", and the metrics that the method's output allows.
type ScoreRow = dict[str, Any]

SUMMARIZED_METRICS = ("psnr", "ssim", "psnr_volume", "ssim_volume", "coverage", "error_rank", "psnr_lesion")
OUTPUT_NAMES = {
    "subjects": "subjects.csv",
    "summary": "summary.csv",
    "summary_markdown": "summary.md",
    "record": "evaluation.json",
}


class SummaryRow(TypedDict):
    """A row of summary.csv. `low` and `high` are the limits of 95% confidence intervals."""

    method: str
    metric: str
    n: int
    mean: float
    sd: float | None
    low: float | None
    high: float | None
    baseline: str | None
    difference: float | None
    difference_low: float | None
    difference_high: float | None


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """The scores from `evaluate`. Each table is a list of dictionaries, which ``pandas.DataFrame`` accepts.

    Attributes
    ----------
    subjects
        One row for each reference and method: ``subject``, ``method``, ``psnr`` (dB) and ``ssim`` in the brain,
        ``psnr_volume``, ``ssim_volume``, the fitted intensity ``scale`` and, for an image with an uncertainty,
        ``coverage`` and ``error_rank``. A reference with lesions adds ``psnr_lesion``, the PSNR inside them.
    summary
        One row for each ``method`` and ``metric``: the subject count ``n``, ``mean``, ``sd`` and the 95% confidence
        interval (``low``, ``high``); and the mean paired ``difference`` from the ``baseline``, with its interval
        (``difference_low``, ``difference_high``). A value that is undefined is None.
    source
        Identifies the references, so that `save` replaces only an evaluation of the same ones.
    """

    subjects: list[ScoreRow]
    summary: list[SummaryRow]
    source: SourceIdentity

    def __repr__(self) -> str:
        subject_count = len({row["subject"] for row in self.subjects})
        means = ", ".join(f"{row['method']} {row['mean']:.2f} dB" for row in self.summary if row["metric"] == "psnr")
        return f"<Evaluation: {subject_count} subject(s), mean PSNR {means}>"

    def save(self, folder: str | Path, *, force: bool = False) -> None:
        """Write subjects.csv, summary.csv, summary.md and evaluation.json.

        Parameters
        ----------
        folder
            The output directory. An earlier evaluation of the same references is replaced.
        force
            Also replace an evaluation of other references.

        Raises
        ------
        KsurfError
            If `folder` has the suffix of an image file, or an existing file may not be replaced.
        """
        output_set = create_evaluation_output_set(Path(folder), self.source, force=force)
        with output_set.stage_files({}) as staging_directory:
            write_table(self.subjects, staging_directory / OUTPUT_NAMES["subjects"])
            write_table(self.summary, staging_directory / OUTPUT_NAMES["summary"])
            write_table(self.summary, staging_directory / OUTPUT_NAMES["summary_markdown"])


def create_evaluation_output_set(output_directory: Path, source: SourceIdentity, *, force: bool) -> OutputSet:
    if SUFFIX_PATTERN.search(output_directory.name) and not output_directory.is_dir():
        raise KsurfError(
            f"the output path {output_directory} has the suffix of an image file, but an evaluation is a directory "
            "of tables. Give a directory name."
        )
    return OutputSet(output_directory, OUTPUT_NAMES, source, force=force)


def summarize_scores(rows: Sequence[ScoreRow], baseline: str) -> list[SummaryRow]:
    """Return the mean of each method and metric, and the mean paired difference from the method `baseline`."""
    summary = []
    for method in dict.fromkeys(row["method"] for row in rows):
        for metric in SUMMARIZED_METRICS:
            if _collect_scores(rows, method, metric):
                summary.append(_summarize_metric(rows, method, metric, baseline))
    return summary


def _collect_scores(rows: Sequence[ScoreRow], method: str, metric: str) -> dict[str, float]:
    return {row["subject"]: row[metric] for row in rows if row["method"] == method and metric in row}


def _summarize_metric(rows: Sequence[ScoreRow], method: str, metric: str, baseline: str) -> SummaryRow:
    scores = _collect_scores(rows, method, metric)
    baseline_scores = {} if method == baseline else _collect_scores(rows, baseline, metric)
    values = list(scores.values())
    differences = [scores[subject] - baseline_scores[subject] for subject in scores if subject in baseline_scores]
    mean, low, high = compute_confidence_interval(values)
    paired_interval = compute_confidence_interval(differences) if differences else (None, None, None)
    return SummaryRow(
        method=method,
        metric=metric,
        n=len(values),
        mean=mean,
        sd=compute_sample_std(values),
        low=low,
        high=high,
        baseline=baseline if differences else None,
        difference=paired_interval[0],
        difference_low=paired_interval[1],
        difference_high=paired_interval[2],
    )
