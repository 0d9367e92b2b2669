"""Warnings about a scan: k-space plausibility checks and out-of-distribution checks against the training ranges."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ksurf.core.diagnostics import Diagnostic
from ksurf.core.geometry import MAX_SHEAR_MM, AxisTransform, Grid
from ksurf.core.provenance import Provenance, ScanMetadata
from ksurf.scans.scan import Scan

if TYPE_CHECKING:  # `inspect` uses this module without PyTorch
    from ksurf.methods.model_io import Model

RANGE_TOLERANCE = 0.02  # relative
SNR_RANGE_TOLERANCE = 0.15  # wider, because the SNR is an estimate
MAX_PEAK_OFFSET = 0.25  # from the center of k-space, as a fraction of the matrix size
# Of the brain's largest cross-section. A cut of this area removes about 0.5% of its volume.
MAX_VOLUMETRY_CUT_RATIO = 0.15

UNKNOWN_ORIENTATION = Diagnostic(
    "unknown_orientation",
    "The orientation is unknown, so left and right may be exchanged and no side is labeled. "
    "If you know each axis's direction, state it with + or - in `axes`.",
)
PEAK_OFF_CENTER = Diagnostic(
    "kspace_peak_off_center",
    "The strongest sample is far from the center of k-space. Check `fourier`, "
    "that DC lies at index N // 2, and that there is no spike.",
)
CENTER_NOT_ACQUIRED = Diagnostic(
    "kspace_center_not_acquired", "The center of k-space was not acquired, so contrast and phase are unreliable."
)
MODEL_NOT_CALIBRATED = Diagnostic(
    "model_not_calibrated", "The model is not calibrated, so the uncertainty may be too wide or too narrow."
)
NO_VOLUME_CALIBRATION = (
    "the model has no calibrated tissue volumes. Leave out `segment=True`, or use the shipped cascade or one that was "
    "trained with a tissue head."
)
NO_VOLUMES = Diagnostic(
    "no_volumes", "No volumes are given, because the scan does not show one whole brain. The label map covers its part."
)
SHEARED_GRID = Diagnostic(
    "sheared_output_grid",
    "The grid of `like` is sheared, so the result has only an sform, and programs based on ITK reject it.",
)


@dataclass(frozen=True)
class _RangeCheck:
    code: str
    quantity: str
    values: list[float]
    training_range: tuple[float, float]
    unit: str = ""
    tolerance: float = RANGE_TOLERANCE

    def find_warning(self) -> Diagnostic | None:
        low, high = self.training_range
        for value in self.values:
            if not low * (1 - self.tolerance) <= value <= high * (1 + self.tolerance):
                return Diagnostic(
                    self.code,
                    f"The {self.quantity}, {value:.4g}{self.unit}, is outside the model's training range of "
                    f"{low:g}-{high:g}{self.unit}. The result and its uncertainty may be wrong.",
                )
        return None


def find_scan_warnings(scan: Scan) -> list[Diagnostic]:
    """Return the warnings that do not depend on the model."""
    warnings = [] if scan.oriented else [UNKNOWN_ORIENTATION]
    warnings += scan.source.warnings
    if scan.mask is None:
        return warnings
    image_axes = tuple(axis for axis in range(3) if axis not in scan.fourier)
    empty_slice_count = int((~scan.mask.any(scan.fourier)).sum())
    if empty_slice_count and len(image_axes) == 1:
        message = f"{empty_slice_count} of the slices hold no samples. What the result shows there was not measured."
        warnings.append(Diagnostic("slices_not_acquired", message))
    magnitude = np.abs(scan.data).max((0, *(axis + 1 for axis in image_axes)))
    matrix = np.array(magnitude.shape)
    peak_offset = np.abs(np.unravel_index(magnitude.argmax(), magnitude.shape) - matrix // 2)
    if (peak_offset > MAX_PEAK_OFFSET * matrix + 1).any():
        warnings.append(PEAK_OFF_CENTER)
    elif not magnitude[tuple(matrix // 2)]:
        warnings.append(CENTER_NOT_ACQUIRED)
    return warnings


def find_model_warnings(grid: Grid, metadata: ScanMetadata, model: Model) -> list[Diagnostic]:
    """Warn of a missing calibration, and of each property of the scan outside the model's training data."""
    warnings = [] if model.manifest.calibration.subject_count else [MODEL_NOT_CALIBRATED]
    if metadata.other_contrast and model.members:
        message = (
            f"The contrast, {metadata.other_contrast}, is not one that the model was trained for, so the result may "
            "show tissues with a wrong contrast. If the contrast was misidentified, state it with `contrast`."
        )
        warnings.append(Diagnostic("untrained_contrast", message))
    ranges = model.manifest.ranges
    if ranges is None:
        return warnings
    voxel_mm = AxisTransform.slices_last(grid).transform_grid(grid).voxel_mm.tolist()
    checks = [
        _RangeCheck("pixel_size_out_of_range", "pixel size", voxel_mm[:2], ranges.pixel_mm, " mm"),
        _RangeCheck("slice_spacing_out_of_range", "slice spacing", voxel_mm[2:], ranges.spacing_mm, " mm"),
        _RangeCheck("snr_out_of_range", "estimated SNR", [metadata.snr], ranges.snr, tolerance=SNR_RANGE_TOLERANCE),
        _RangeCheck(
            "sampling_fraction_out_of_range",
            "sampling fraction",
            [metadata.sampling_fraction],
            ranges.sampling_fraction,
        ),
    ]
    return warnings + [warning for check in checks if (warning := check.find_warning())]


def find_volumetry_warning(provenance: Provenance) -> Diagnostic | None:
    """Return why no volumes are given, if so. Another defect can prevent the test for a cut, and so the volumes."""
    if provenance.defect_measures.get("cut_area_ratio", math.inf) <= MAX_VOLUMETRY_CUT_RATIO:
        return None
    return NO_VOLUMES


def find_grid_warnings(output_grid: Grid) -> list[Diagnostic]:
    return [SHEARED_GRID] if output_grid.shear_mm > MAX_SHEAR_MM else []
