"""The sequence of detectors, and the effect of their findings on a reconstruction."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ksurf.core.geometry import Volume
from ksurf.flags.aliasing import detect_aliasing
from ksurf.flags.coverage import detect_cut_off_brain
from ksurf.flags.empty_slices import detect_empty_slices
from ksurf.flags.finding import Finding
from ksurf.flags.motion import detect_motion
from ksurf.flags.no_brain import detect_missing_brain
from ksurf.flags.saturation import RECEIVER_SATURATION, detect_saturation
from ksurf.flags.scan_images import compute_scan_images
from ksurf.methods.reconstruction import Reconstruction
from ksurf.methods.tissue_map import TissueMap
from ksurf.operators.resampling import resample_volume
from ksurf.scans.scan import Scan

MIN_FOV_MM = 70.0  # in-plane; a smaller image has too little anatomy to show motion or aliasing


def detect_defects(
    scan: Scan,
    intensity_scale: float,
    *,
    noise_std: float = 0.0,
    stored_scan: Scan | None = None,
    data_consistent_image: Volume | None = None,
    tissues: TissueMap | None = None,
) -> list[Finding]:
    """Run each detector that applies to `scan`, the input of the reconstruction.

    `stored_scan` is the scan before any repair or resampling, and defaults to `scan`. Undersampled k-space is tested
    for aliasing only with a `data_consistent_image`, and the brain only with `tissues`.
    `intensity_scale` and `noise_std` are in the scan's intensity units.
    """
    images = compute_scan_images(scan, intensity_scale)
    findings = [detect_saturation(stored_scan or scan), detect_empty_slices(images.magnitude, images.is_slice_acquired)]
    if tissues is not None:
        findings.append(detect_missing_brain(tissues, images, noise_std / intensity_scale))
        if findings[-1].warning:  # the other detectors assume a head: a phantom can be periodic, or fill the scan
            return findings
    is_large = images.magnitude.grid.fov_mm[:2].min() >= MIN_FOV_MM
    image = None if images.is_undersampled else images.magnitude
    if image is None and data_consistent_image is not None:
        image = Volume(data_consistent_image.data / intensity_scale, data_consistent_image.affine)
    if is_large and image is not None:
        findings.append(detect_aliasing(image))
        if findings[-1].warning:  # replicas would also count as ghosts, and as brain on the boundary
            return findings
    if is_large and findings[0].warning != RECEIVER_SATURATION:  # clipped k-space has ghosts too
        findings.append(detect_motion(images))
    if tissues is not None:
        findings.append(detect_cut_off_brain(tissues, images.magnitude, oriented=scan.oriented))
    return findings


def raise_uncertainty(reconstruction: Reconstruction, findings: Sequence[Finding]) -> Reconstruction:
    """Raise the standard deviation in each unreliable region to the intensity scale, as outside the field of view."""
    std = reconstruction.std
    for finding in findings:
        if (region := finding.unreliable_region) is not None:
            weights = resample_volume(Volume(region.data.astype(np.float32), region.affine), std.grid, linear=True)
            # The weight is one half on the region's boundary, and decreases to zero within half a voxel.
            floor = np.minimum(2 * weights.data, 1) * np.float32(reconstruction.intensity_scale)
            std = replace(std, data=np.maximum(std.data, floor))
    return replace(reconstruction, std=std)
