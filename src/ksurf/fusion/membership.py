"""The tests of whether a scan belongs to the reference scan's head and contrast, and may be fused."""

from dataclasses import dataclass

import numpy as np

from ksurf.core.diagnostics import Diagnostic
from ksurf.core.geometry import Volume
from ksurf.fusion.alignment import Alignment
from ksurf.fusion.features import VOXEL_MM, Features, sample_points
from ksurf.operators.resampling import gaussian_filter

MIN_OVERLAP = 0.1  # of the reference's brain
MIN_CORRELATION = 0.65
SURFACE_SIGMA_MM = 4.0
INTERIOR_THRESHOLD = 0.9
PEAK_RATIO = 1.5  # to the mean magnitude; larger values are compressed
MIN_SAMPLE_COUNT = 100
TINY = 1e-9

LEFT_OUT_CAUSES = {
    "duplicate": "an earlier scan has the same data",
    "other_contrast": "the contrast differs from the first scan's",
    "too_little_overlap": "the overlap with the first scan's brain is too small for registration",
    "mismatch": (
        "the brain does not match the first scan's after registration. The scan may show another person or another "
        "contrast, or be mirrored"
    ),
    "motion": "the head probably moved during the scan",
    "residual_aliasing": "the scan has aliasing",
}


@dataclass(frozen=True)
class Similarity:
    """`overlap` is a fraction of the reference's brain. `correlation` is that of the folding within it."""

    overlap: float
    correlation: float

    @property
    def left_out_cause(self) -> str | None:
        """A key of `LEFT_OUT_CAUSES`, or None if the scan belongs."""
        if self.overlap < MIN_OVERLAP:
            return "too_little_overlap"
        return "mismatch" if self.correlation < MIN_CORRELATION else None


def compare_scans(reference: Features, scan: Features, alignment: Alignment) -> Similarity:
    scan_points = alignment.transform_points(reference.points)
    is_inside = scan.contains_points(scan_points)
    overlap = float(is_inside.mean())
    # The surface of the brain is alike in all persons.
    depth = gaussian_filter(reference.mask.astype(np.float32), [SURFACE_SIGMA_MM / VOXEL_MM] * 3)
    is_inside &= sample_points(Volume(depth, reference.image.affine), reference.points) > INTERIOR_THRESHOLD
    pairs = ((reference, reference.points[is_inside]), (scan, scan_points[is_inside]))
    foldings = np.array([sample_points(features.folding, points) for features, points in pairs])
    # The highest peaks, such as the walls of the ventricles, would otherwise decide alone.
    foldings = np.tanh(
        foldings / (np.abs(foldings).sum(1, keepdims=True) / max(1, is_inside.sum()) * PEAK_RATIO + TINY)
    )
    return Similarity(overlap, _correlate(foldings))


def describe_left_out_scan(index: int, cause: str) -> Diagnostic:
    return Diagnostic("scan_left_out", f"Scan {index + 1} was left out of the fusion: {LEFT_OUT_CAUSES[cause]}.")


def _correlate(samples: np.ndarray) -> float:
    """Return the Pearson correlation of the two rows of `samples`, or 0 if it is undefined."""
    if samples.shape[1] < MIN_SAMPLE_COUNT or not np.ptp(samples, axis=1).all():
        return 0.0
    return float(np.corrcoef(samples)[0, 1])
