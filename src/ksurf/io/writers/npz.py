"""The writer for ksurf's own .npz format: Cartesian k-space with its sampling mask and geometry."""

from pathlib import Path

import numpy as np

from ksurf.scans.scan import SPATIAL_AXES, Scan

VERSION_KEY = "ksurf_format_version"
FORMAT_VERSION = 1


def write_npz(scan: Scan, path: Path) -> None:
    """Write a Cartesian `scan`, which `ksurf.read` then reads with no options."""
    with path.open("wb") as file:
        np.savez(
            file,
            ksurf_format_version=FORMAT_VERSION,
            kspace=scan.data,
            fourier="".join(SPATIAL_AXES[axis] for axis in scan.fourier),
            mask=np.asarray(scan.mask),
            affine=scan.grid.affine,
            thickness_mm=scan.thickness_mm or 0.0,
            contrast=scan.contrast or "",
        )
