"""Building the provenance record of a result from its scan, its reconstruction and its model."""

from __future__ import annotations

import platform
from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal

import numpy as np

from ksurf.core.diagnostics import Diagnostic
from ksurf.core.enhance_options import EnhanceOptions
from ksurf.core.geometry import Grid
from ksurf.core.provenance import ModelMetadata, OutputMetadata, Provenance, ScanMetadata, build_diagnostic_records
from ksurf.core.version import __version__
from ksurf.enhancement.checks import find_grid_warnings, find_model_warnings, find_scan_warnings
from ksurf.flags.finding import Finding
from ksurf.methods.reconstruction import Reconstruction
from ksurf.scans.scan import SPATIAL_AXES, Scan

if TYPE_CHECKING:  # `inspect` uses this module without PyTorch
    import torch

    from ksurf.methods.model_io import Model

MEASURE_DECIMALS = 4
MIN_RELATIVE_NOISE = 1e-4  # keeps the SNR of a noiseless scan finite


def describe_scan(scan: Scan, intensity_scale: float, noise_std: float) -> ScanMetadata:
    """Describe `scan`. `intensity_scale` and `noise_std` are in its intensity units."""
    source = scan.source
    return ScanMetadata(
        format=source.format,
        selection=source.selection,
        kind=_classify_data(scan),
        contrast=scan.contrast,
        other_contrast=source.other_contrast,
        contrast_source=source.contrast_source,
        axis_names=None if source.layout is None else list(source.layout.stored_axes),
        fourier="".join(SPATIAL_AXES[axis] for axis in scan.fourier),
        trajectory="cartesian" if scan.trajectory is None else "non-cartesian",
        shape=list(scan.stored_grid.shape),
        voxel_mm=_round_voxel_size(scan.stored_grid),
        resolution_mm=None if source.stored_grid is None else scan.grid.voxel_mm.round(2).tolist(),
        affine=_round_affine(scan.stored_grid),
        orientation=scan.grid.orientation if scan.oriented else "unknown",
        orientation_source=source.orientation_source if scan.oriented else "unknown",
        slice_thickness_mm=None if scan.thickness_mm is None else float(scan.thickness_mm),
        coil_count=len(scan.data),
        sampling_fraction=round(scan.sampling_fraction, 4),
        noise_std=_round_intensity(noise_std),
        snr=round(intensity_scale / max(noise_std, MIN_RELATIVE_NOISE * intensity_scale), 1),
    )


def build_provenance(
    scan: Scan,
    reconstruction: Reconstruction,
    output_grid: Grid,
    model: Model,
    device: torch.device,
    options: EnhanceOptions,
    findings: Sequence[Finding],
) -> Provenance:
    import torch

    scan_metadata = describe_scan(scan, reconstruction.intensity_scale, reconstruction.noise_std)
    warnings = [*list_warnings(scan, scan_metadata, model, findings), *find_grid_warnings(output_grid)]
    return Provenance(
        ksurf_version=__version__,
        versions={"python": platform.python_version(), "torch": str(torch.__version__), "numpy": np.__version__},
        method=model.manifest.method,
        model=ModelMetadata(sha256=model.sha256, member_count=len(model.members)),
        device=device.type,
        precision=reconstruction.precision,
        options=options,
        input=scan_metadata,
        output=OutputMetadata(
            shape=list(output_grid.shape),
            voxel_mm=_round_voxel_size(output_grid),
            affine=_round_affine(output_grid),
            intensity_scale=_round_intensity(reconstruction.intensity_scale),
        ),
        assumptions=[assumption.message for assumption in scan.source.assumptions],
        warnings=[warning.message for warning in warnings],
        diagnostics=build_diagnostic_records(scan.source.assumptions, warnings),
        repairs=list(scan.source.repairs),
        defect_measures={
            name: round(value, MEASURE_DECIMALS) for finding in findings for name, value in finding.measures.items()
        },
    )


def list_warnings(scan: Scan, metadata: ScanMetadata, model: Model, findings: Sequence[Finding]) -> list[Diagnostic]:
    return [
        *find_scan_warnings(scan),
        *(finding.warning for finding in findings if finding.warning),
        *find_model_warnings(scan.fov_grid, metadata, model),
    ]


def _classify_data(scan: Scan) -> Literal["k-space", "complex image", "image"]:
    if scan.fourier:
        return "k-space"
    return "complex image" if scan.is_complex else "image"


def _round_voxel_size(grid: Grid) -> list[float]:
    return grid.voxel_mm.round(4).tolist()


def _round_affine(grid: Grid) -> list[list[float]]:
    return (grid.affine.round(5) + 0.0).tolist()  # the addition converts -0.0 to 0.0


def _round_intensity(value: float) -> float:
    return float(f"{value:.4g}")
