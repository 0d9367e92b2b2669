"""Alignment of a scan to the reference scan: a rigid transform, a smooth distortion and a smooth gain."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from nibabel.affines import apply_affine, from_matvec

from ksurf.core.geometry import Volume
from ksurf.fusion.features import Features, sample_points
from ksurf.operators.polynomials import PolynomialBasis
from ksurf.operators.registration import register_rigidly
from ksurf.operators.resampling import gaussian_filter

OUTLINE_STEP_MM = 4.0
DETAIL_STEP_MM = 1.0
# The headers' alignment is a second starting point, if the centroids are this far apart under it.
HEADER_START_RANGE_MM = (6.0, 60.0)
MIN_OVERLAP_SAMPLES = 200

DISTORTION_DEGREE = 3
DISTORTION_ITERATIONS = 5
DISTORTION_RIDGE = 1e-3  # relative to the mean diagonal of the normal equations
# The distortion is applied if it removes this fraction of the variance that the rigid transform leaves unexplained.
MIN_DISTORTION_BENEFIT = 0.12
MAX_DISTORTION_MM = 5.0  # root mean square

GAIN_DEGREE = 2
GAIN_SIGMA_MM = 4.0
GAIN_RIDGE = 1e-3  # for each sample; it keeps the gain flat along a direction in which the overlap is thin
GAIN_FLOOR = 0.05


@dataclass(frozen=True, eq=False)
class Alignment:
    """`rigid_transform` maps the reference's world space to the scan's, after the displacement `distortion`.

    `distortion` (term, 3) is in mm, and `log_gain` (term,) converts from the scan's normalized intensity to the
    reference's. Both are polynomials in the reference's world space.
    """

    rigid_transform: np.ndarray
    basis: PolynomialBasis
    distortion: np.ndarray | None = None
    log_gain: np.ndarray | None = None

    @classmethod
    def create_identity(cls, reference: Features) -> Self:
        return cls(np.eye(4), PolynomialBasis.from_points(reference.points, DISTORTION_DEGREE))

    @property
    def is_identity(self) -> bool:
        return self.distortion is None and np.array_equal(self.rigid_transform, np.eye(4))

    def transform_points(self, points: np.ndarray) -> np.ndarray:
        return apply_affine(self.rigid_transform, points + self.compute_displacements(points))

    def compute_displacements(self, points: np.ndarray) -> np.ndarray:
        return np.zeros_like(points) if self.distortion is None else self.basis.compute_terms(points) @ self.distortion

    def measure_distortion_mm(self, points: np.ndarray) -> float:
        return float(np.sqrt(np.square(self.compute_displacements(points)).sum(-1).mean()))

    def compute_gain(self, points: np.ndarray) -> np.ndarray:
        if self.log_gain is None:
            return np.ones(points.shape[:-1])
        return np.exp(replace(self.basis, degree=GAIN_DEGREE).compute_terms(points) @ self.log_gain)


def align_scan(reference: Features, scan: Features) -> Alignment:
    """Align `scan`, whatever it shows. `compare_scans` tells whether that succeeded."""
    alignment = replace(Alignment.create_identity(reference), rigid_transform=_register_scan(reference, scan))
    points = reference.points[scan.contains_points(alignment.transform_points(reference.points))]
    if len(points) < MIN_OVERLAP_SAMPLES:
        return alignment
    alignment = _fit_distortion(reference, scan, alignment, points)
    return replace(alignment, log_gain=_fit_log_gain(reference, scan, alignment, points))


def _register_scan(reference: Features, scan: Features) -> np.ndarray:
    offset = scan.points.mean(0) - reference.points.mean(0)
    starts = [from_matvec(np.eye(3), offset)]
    if HEADER_START_RANGE_MM[0] < np.linalg.norm(offset) < HEADER_START_RANGE_MM[1]:
        starts.append(np.eye(4))
    whole_fov = np.ones(reference.outline.shape, bool)
    candidates = []
    for start in starts:
        transform, _ = register_rigidly(reference.outline, scan.outline, whole_fov, start, OUTLINE_STEP_MM)
        candidates.append(register_rigidly(reference.detail, scan.detail, reference.mask, transform, DETAIL_STEP_MM))
    return max(candidates, key=lambda candidate: candidate[1])[0]


def _fit_distortion(reference: Features, scan: Features, rigid: Alignment, points: np.ndarray) -> Alignment:
    """Fit a polynomial displacement, as gradient nonlinearity and field errors cause, by Gauss-Newton iterations."""
    target = sample_points(reference.detail, points)
    steps = np.diag(reference.detail.grid.voxel_mm)
    gradients = [
        (sample_points(reference.detail, points + step) - sample_points(reference.detail, points - step)) / (2 * size)
        for step, size in zip(steps / 2, steps.diagonal() / 2, strict=True)
    ]
    terms = rigid.basis.compute_terms(points)
    jacobian = (terms[:, :, None] * np.column_stack(gradients)[:, None]).reshape(len(points), -1)
    normal_matrix = jacobian.T @ jacobian
    ridge = DISTORTION_RIDGE * normal_matrix.diagonal().mean() + np.finfo(float).tiny
    normal_matrix += ridge * np.eye(len(normal_matrix))
    coefficients = np.zeros((terms.shape[1], 3))
    errors = []
    for _ in range(DISTORTION_ITERATIONS + 1):
        alignment = replace(rigid, distortion=coefficients)
        values = sample_points(scan.detail, apply_affine(rigid.rigid_transform, points + terms @ coefficients))
        residual = target - values * np.linalg.norm(target) / (np.linalg.norm(values) or 1)
        errors.append(residual @ residual)
        step = np.linalg.solve(normal_matrix, jacobian.T @ residual - ridge * coefficients.ravel())
        coefficients = coefficients + step.reshape(-1, 3)
    is_beneficial = errors[-1] < (1 - MIN_DISTORTION_BENEFIT) * errors[0]
    return alignment if is_beneficial and alignment.measure_distortion_mm(points) < MAX_DISTORTION_MM else rigid


def _fit_log_gain(reference: Features, scan: Features, alignment: Alignment, points: np.ndarray) -> np.ndarray:
    def sample_log_intensity(image: Volume, positions: np.ndarray) -> np.ndarray:
        blurred = gaussian_filter(image.data, (GAIN_SIGMA_MM / image.grid.voxel_mm).tolist())
        return np.log(sample_points(Volume(blurred, image.affine), positions).clip(min=GAIN_FLOOR))

    log_ratios = sample_log_intensity(reference.image, points) - sample_log_intensity(
        scan.image, alignment.transform_points(points)
    )
    terms = replace(alignment.basis, degree=GAIN_DEGREE).compute_terms(points)
    ridge = GAIN_RIDGE * len(points) * np.diag(np.arange(terms.shape[1]) > 0)
    return np.linalg.solve(terms.T @ terms + ridge, terms.T @ log_ratios)
