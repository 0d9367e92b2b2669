"""The HTML report of one scan: a self-contained slice viewer that holds no name, path or header of the scan."""

import base64
from dataclasses import dataclass
from pathlib import Path

import jinja2
import msgspec
import numpy as np
from isal import igzip

from ksurf.core.geometry import Grid, Volume
from ksurf.core.parameters import format_for_cli
from ksurf.core.provenance import Provenance
from ksurf.metrics.consistency import compute_disagreement
from ksurf.reporting.display import (
    PLANES,
    Window,
    choose_slice_indices,
    compute_gray_window,
    compute_uncertainty_window,
    create_display_grid,
)
from ksurf.reporting.preview import draw_sampling_mask, encode_png
from ksurf.reporting.scan_metadata import format_scan_metadata
from ksurf.scans.scan import Scan

GRAY_LEVEL_COUNT = 1024
OVERLAY_LEVEL_COUNT = 128
DISAGREEMENT_WINDOW = (2.5, 6.0)  # in standard deviations; a smaller one is not colored


@dataclass(frozen=True, kw_only=True)
class ReportVolumes:
    input_image: Volume
    data_consistent_image: Volume
    enhanced: Volume
    uncertainty: Volume


class _Layer(msgspec.Struct, rename="camel"):
    """A volume on its own grid. `voxels` holds indices into `levels`: uint16 in C order, compressed with gzip."""

    shape: tuple[int, ...]
    display_to_layer: list[list[float]]  # (3, 4), between voxel indices
    window: Window
    levels: list[float]
    voxels: bytes


class _ViewerData(msgspec.Struct, rename="camel"):
    """The input of viewer.js."""

    display_shape: tuple[int, ...]
    slice_indices: list[int]
    layers: dict[str, _Layer]


def write_scan_report(volumes: ReportVolumes, scan: Scan, provenance: Provenance, path: Path) -> None:
    intensity_scale = provenance.output.intensity_scale
    mask_png = encode_png(draw_sampling_mask(scan)) if scan.fourier else b""
    environment = jinja2.Environment(loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True)
    html = environment.get_template("scan_report.html").render(
        provenance=provenance,
        assumptions=[format_for_cli(message) for message in provenance.assumptions],
        warnings=[format_for_cli(message) for message in provenance.warnings],
        scan_metadata=format_scan_metadata(provenance.input),
        planes=PLANES,
        oriented=scan.oriented,
        mask_base64=base64.b64encode(mask_png).decode(),
        viewer_data=msgspec.to_builtins(_build_viewer_data(volumes, intensity_scale)),  # encodes bytes as Base64
    )
    path.write_text(html, encoding="utf-8")


def _build_viewer_data(volumes: ReportVolumes, intensity_scale: float) -> _ViewerData:
    grid = create_display_grid(volumes.enhanced.grid)
    gray_window = compute_gray_window(volumes.input_image, intensity_scale)
    uncertainty_window = compute_uncertainty_window(intensity_scale)
    disagreement = compute_disagreement(volumes.enhanced, volumes.data_consistent_image)
    return _ViewerData(
        display_shape=grid.shape,
        slice_indices=choose_slice_indices(volumes.input_image, grid),
        layers={
            "scan": _encode_layer(volumes.input_image, gray_window, grid, GRAY_LEVEL_COUNT),
            "result": _encode_layer(volumes.enhanced, gray_window, grid, GRAY_LEVEL_COUNT),
            "uncertainty": _encode_layer(volumes.uncertainty, uncertainty_window, grid, OVERLAY_LEVEL_COUNT),
            "disagreement": _encode_layer(disagreement, DISAGREEMENT_WINDOW, grid, OVERLAY_LEVEL_COUNT),
        },
    )


def _encode_layer(volume: Volume, window: Window, display_grid: Grid, level_count: int) -> _Layer:
    """Quantize the signed square root, which resolves the brain finely despite a far brighter scalp."""
    roots = np.copysign(np.sqrt(np.abs(volume.data)), volume.data)
    step = float(np.ptp(roots)) / (level_count - 1) or 1.0
    codes = np.rint((roots - roots.min()) / step).astype("<u2")
    level_roots = roots.min() + step * np.arange(level_count)
    return _Layer(
        shape=volume.data.shape,
        display_to_layer=np.linalg.solve(volume.affine, display_grid.affine)[:3].tolist(),
        window=window,
        levels=(level_roots * np.abs(level_roots)).tolist(),
        voxels=igzip.compress(codes.tobytes(), mtime=0),
    )
