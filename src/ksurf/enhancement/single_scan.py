"""The reconstruction of one scan: repairs, the method, and the detection of the defects that remain."""

from dataclasses import dataclass

import numpy as np
import torch

from ksurf.core.enhance_options import EnhanceOptions
from ksurf.core.errors import KsurfError
from ksurf.flags.detection import detect_defects, raise_uncertainty
from ksurf.flags.finding import Finding
from ksurf.io.validation import check_slice_area
from ksurf.methods.model_io import Model
from ksurf.methods.reconstruction import Reconstruction
from ksurf.methods.registry import reconstruct_scan
from ksurf.repair.intensity import IntensityCorrection, correct_intensities
from ksurf.repair.pipeline import repair_scan
from ksurf.repair.resolution.restoration import restore_resolution
from ksurf.scans.scan import Scan


@dataclass(frozen=True, eq=False)
class PreparedScan:
    """A scan as it was read, after its repairs, and also with corrected intensities and at its true resolution."""

    scan: Scan
    repaired: Scan
    restored: Scan
    intensity_correction: IntensityCorrection | None


@dataclass(frozen=True, eq=False)
class ReconstructedScan:
    """`reconstruction` is in the units of `prepared.restored`."""

    prepared: PreparedScan
    reconstruction: Reconstruction
    findings: list[Finding]


def prepare_scan(scan: Scan, options: EnhanceOptions) -> PreparedScan:
    check_slice_area(scan.fov_grid)
    repaired = repair_scan(scan) if options.repair else scan
    corrected, intensity_correction = correct_intensities(repaired) if options.repair else (scan, None)
    restored = restore_resolution(corrected, options.resolution, estimate=options.repair)
    return PreparedScan(scan, repaired, restored, intensity_correction)


def reconstruct_and_check(
    prepared: PreparedScan, model: Model, device: torch.device, options: EnhanceOptions
) -> ReconstructedScan:
    reconstruction = reconstruct_scan(prepared.restored, model, device, options)
    if not (np.isfinite(reconstruction.image.data).all() and np.isfinite(reconstruction.std.data).all()):
        raise KsurfError("the model's output is not finite. Check the scan for extreme values, and the model.")
    findings = detect_defects(
        prepared.restored,
        reconstruction.intensity_scale,
        noise_std=reconstruction.noise_std,
        stored_scan=prepared.scan,
        data_consistent_image=reconstruction.data_consistent_image,
        tissues=reconstruction.tissues,
    )
    return ReconstructedScan(prepared, raise_uncertainty(reconstruction, findings), findings)
