"""Scan metadata as labeled text, for `ksurf inspect` and the HTML report."""

import numpy as np

from ksurf.core.contrasts import UNKNOWN_CONTRAST
from ksurf.core.geometry import format_dimensions
from ksurf.core.provenance import ScanMetadata


def format_scan_metadata(metadata: ScanMetadata) -> dict[str, str]:
    """Return the text of each property by its label."""
    content: str = metadata.kind
    if metadata.fourier:
        content += f" along {metadata.fourier}, {metadata.trajectory}"
    thickness_mm = metadata.slice_thickness_mm
    lines = {
        "format": metadata.format,
        "content": content,
        "contrast": _format_contrast(metadata),
        "stored axes": ", ".join(metadata.axis_names or ["not from a file"]),
        "matrix": format_dimensions(metadata.shape),
        "voxel size": f"{format_dimensions(metadata.voxel_mm)} mm",
        "field of view": f"{format_dimensions(np.multiply(metadata.shape, metadata.voxel_mm))} mm",
        "slice thickness": f"{thickness_mm:g} mm" if thickness_mm else "not stated",
        "orientation": metadata.orientation,
        "coils": str(metadata.coil_count),
    }
    if metadata.resolution_mm:
        lines["true resolution"] = f"{format_dimensions(metadata.resolution_mm)} mm"
    if metadata.fourier:
        lines["sampling"] = _format_sampling(metadata.sampling_fraction)
    lines["noise"] = f"{metadata.noise_std:g}, an SNR of about {metadata.snr:.0f}"
    return lines


def _format_contrast(metadata: ScanMetadata) -> str:
    name = metadata.contrast or metadata.other_contrast
    if name is None:
        return UNKNOWN_CONTRAST
    return f"{name}, from the {metadata.contrast_source}" if metadata.contrast_source else name


def _format_sampling(fraction: float) -> str:
    text = f"{fraction:.1%} of k-space"
    return f"{text}, acceleration R = {1 / fraction:.1f}" if fraction else text  # the record rounds a tiny one to 0
