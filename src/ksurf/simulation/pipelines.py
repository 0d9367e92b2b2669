"""Whole-volume simulation pipelines: ksurf's physics-based simulator, and the paper's."""

import math
from dataclasses import dataclass, replace

import msgspec
import numpy as np
import torch
from torch import Tensor

from ksurf.core.contrasts import ContrastName
from ksurf.core.geometry import Grid, Volume, round_voxel_count
from ksurf.core.version import __version__
from ksurf.datasets.subjects import Subject
from ksurf.operators.fft import centered_fft
from ksurf.operators.masks import Pattern, create_sampling_mask
from ksurf.operators.resampling import gaussian_filter
from ksurf.scans.scan import Scan, Source
from ksurf.simulation import paper
from ksurf.simulation.acquisition import apply_bias_field, simulate_acquisition
from ksurf.simulation.contrast import Contrast, Weighting
from ksurf.simulation.lesions import DENOISING_SIGMA_VOXELS, add_lesions, find_lesion_sites
from ksurf.simulation.result import Simulation
from ksurf.simulation.scanner_profile import AcquisitionParameters, ScannerProfile
from ksurf.simulation.session import PlaneObject, move_head, orient_head

MOTION_DECIMALS = 6
AIR_MM = 8  # the in-plane margin that is added on each side of a subject
LESION_EDGE_SIGMA_MM = 1.0  # of the transition from a real lesion's intensities to the synthesized ones
# In T2w and FLAIR, tissue is within the first distance of an intensity of 1, and fluid beyond the second.
TISSUE_INTENSITY_DISTANCES = (0.45, 0.65)


class SimulationOptions(msgspec.Struct, frozen=True, kw_only=True):
    """The options of `simulate`, with defaults resolved. The encoded names are the keys of NAME_simulation.json."""

    format_version: int = 1
    ksurf_version: str = __version__
    pattern: Pattern
    sampling_fraction: float = msgspec.field(name="rate")
    seed: int
    weighting: Weighting = msgspec.field(name="contrast")
    source_contrast: ContrastName | None = "T1w"  # None if it is unknown
    lesion_count: int = msgspec.field(name="lesions")


class SessionOptions(msgspec.Struct, frozen=True):
    """The planes of a session, and its largest rotation in degrees and shift in mm."""

    planes: tuple[str, ...]
    max_motion: float = msgspec.field(name="motion")


class PaperParameters(msgspec.Struct, frozen=True):
    """The parameters that the paper's simulator samples."""

    set_name: str = msgspec.field(name="set")
    white_snr: float = msgspec.field(name="snr_white")
    gray_snr: float = msgspec.field(name="snr_grey")


@dataclass(frozen=True, eq=False)
class _Reference:
    """The high-field arrays (x, y, z) of a simulation."""

    grid: Grid
    image: Tensor
    brain_mask: Tensor
    lesion_fraction: Tensor


def run_physics_pipeline(
    subject: Subject, profile: ScannerProfile, options: SimulationOptions, session: SessionOptions, source: Source
) -> Simulation:
    """Synthesize contrast, lesions and a bias field, then acquire complex multi-coil k-space in each plane."""
    rng = np.random.default_rng(options.seed)
    parameters = profile.sample_parameters(rng)
    voxel_mm = float(subject.grid.voxel_mm[0])
    slice_count = math.ceil(subject.grid.fov_mm[2] / parameters.spacing_mm)
    subject = _pad_to_fov(subject, slice_count * parameters.spacing_mm)
    image = subject.image.float()
    brain_mask = subject.brain_mask.float()
    contrast = Contrast.sample_random(
        options.weighting, subject.tissue_intensities, parameters.gray_white_ratio, parameters.scalp_gain, rng
    )
    images = contrast.synthesize_contrast(image, brain_mask, voxel_mm)
    real_lesions = _get_real_lesions(subject)
    if options.weighting != "unchanged" and subject.lesion_mask is not None:
        # T1w intensities would be wrong in a synthetic T2w or FLAIR, where the lesion takes those of high field.
        lesion_intensities = image if options.weighting == "T1w" else images[1]
        weights = (2 * gaussian_filter(real_lesions, [LESION_EDGE_SIGMA_MM / voxel_mm] * 3)).clamp(max=1)
        images = torch.lerp(images, lesion_intensities, torch.maximum(real_lesions, weights * brain_mask))
    lesion_sites = _compute_tissue_fraction(subject) * (1 - real_lesions)
    # Lesions have their own random stream, so the same seed gives the same scan with and without them.
    lesion_fraction = add_lesions(images, lesion_sites, voxel_mm, options.lesion_count, rng.spawn(1)[0])
    low_field, high_field = apply_bias_field(images, voxel_mm, parameters, rng)
    scan_contrast = options.source_contrast if options.weighting == "unchanged" else options.weighting
    source = replace(source, contrast_source="simulation" if scan_contrast else None)
    scans, motions = [], []
    for index, plane in enumerate(session.planes):
        if index:
            head = move_head(low_field, subject.grid, plane, session.max_motion, rng)
        else:
            head = orient_head(low_field, subject.grid, plane)
        count = slice_count if plane == "axial" and not index else int(head.grid.fov_mm[2] / parameters.spacing_mm)
        scans.append(
            replace(_acquire_scan(head, count, parameters, options, rng), source=source, contrast=scan_contrast)
        )
        motions.append(head.motion.round(MOTION_DECIMALS).tolist())
    reference = _Reference(subject.grid, high_field, brain_mask, torch.maximum(lesion_fraction, real_lesions))
    simulation = _build_simulation(
        scans, [scan.compute_zero_filled().data for scan in scans], reference, options, parameters
    )
    if session.planes == ("axial",):
        return simulation
    return replace(simulation, settings=simulation.settings | _convert_to_record(session) | {"transforms": motions})


def _acquire_scan(
    head: PlaneObject,
    slice_count: int,
    parameters: AcquisitionParameters,
    options: SimulationOptions,
    rng: np.random.Generator,
) -> Scan:
    voxel_mm = float(head.grid.voxel_mm[0])
    acquisition = simulate_acquisition(
        head.image, voxel_mm, slice_count, parameters, options.pattern, options.sampling_fraction, rng
    )
    return Scan(
        data=head.gain * acquisition.kspace.cpu().numpy(),
        grid=head.grid.with_voxel_size(acquisition.voxel_mm, acquisition.kspace.shape[1:]),
        fourier=tuple(axis + 3 for axis in acquisition.encoding.axes),
        mask=acquisition.encoding.mask.contiguous().cpu().numpy(),
        thickness_mm=parameters.thickness_mm,
    )


def run_paper_pipeline(subject: Subject, set_name: str, options: SimulationOptions, source: Source) -> Simulation:
    """Simulate real-valued, skull-stripped thick slices, then undersample their 2D k-space."""
    rng = np.random.default_rng(options.seed)
    snr = paper.sample_snr(set_name, rng)
    image = paper.simulate_low_field(subject, snr, rng)
    size_x, size_y, slice_count = image.shape
    mask_2d = create_sampling_mask((size_x, size_y), options.pattern, options.sampling_fraction, rng)
    mask = mask_2d[..., None].repeat(slice_count, 2)
    planes_per_slice = paper.SPACING_MM / subject.grid.voxel_mm[2]
    scan = Scan(
        data=centered_fft(image, [0, 1]).cpu().numpy()[None] * mask,
        grid=Grid(tuple(image.shape), subject.affine @ np.diag([1, 1, planes_per_slice, 1]), subject.space),
        fourier=(0, 1),
        mask=mask,
        thickness_mm=paper.THICKNESS_MM,
        source=replace(source, contrast_source="simulation"),
        contrast="T1w",
    )
    brain_mask = subject.brain_mask[..., : round(planes_per_slice * slice_count)]
    plane_count = brain_mask.shape[2]
    high_field = subject.image[..., :plane_count].float() * brain_mask
    # The last slice is centered on its first plane, so the most superior planes lie outside the scan.
    is_scanned = torch.arange(plane_count, device=brain_mask.device) <= planes_per_slice * (slice_count - 0.5)
    zero_filled = image.cpu().numpy() if mask.all() else scan.compute_zero_filled().data
    reference = _Reference(
        subject.grid, high_field, brain_mask & is_scanned, _get_real_lesions(subject)[..., :plane_count]
    )
    return _build_simulation([scan], [zero_filled], reference, options, PaperParameters(set_name, *snr))


def _get_real_lesions(subject: Subject) -> Tensor:
    """Return the subject's lesion mask as a fraction, which is 0 everywhere if it has none."""
    return (torch.zeros_like(subject.brain_mask) if subject.lesion_mask is None else subject.lesion_mask).float()


def _compute_tissue_fraction(subject: Subject) -> Tensor:
    """Return each voxel's fraction of gray and white matter."""
    image = subject.image.float()
    if subject.contrast == "T1w":
        return find_lesion_sites(image, subject.brain_mask.float(), subject.tissue_intensities)
    distance = (gaussian_filter(image, [DENOISING_SIGMA_VOXELS] * 3) - 1).abs()
    tissue_distance, fluid_distance = TISSUE_INTENSITY_DISTANCES
    return subject.brain_mask * ((fluid_distance - distance) / (fluid_distance - tissue_distance)).clamp(0, 1)


def _pad_to_fov(subject: Subject, stack_mm: float) -> Subject:
    """Pad `subject` with air: by `AIR_MM` on each side in-plane, and to at least `stack_mm` along z."""
    voxel_mm = float(subject.grid.voxel_mm[0])
    margin = round(AIR_MM / voxel_mm)
    extra_plane_count = max(0, round_voxel_count(stack_mm / voxel_mm) - subject.image.shape[2])
    shape = np.add(subject.image.shape, (2 * margin, 2 * margin, extra_plane_count))
    return subject.crop_or_pad((-margin, -margin, -(extra_plane_count // 2)), shape)


def _build_simulation(
    scans: list[Scan],
    images: list[np.ndarray],
    reference: _Reference,
    options: SimulationOptions,
    parameters: msgspec.Struct,
) -> Simulation:
    def create_volume(array: Tensor) -> Volume:
        return Volume(array.cpu().numpy(), reference.grid.affine, reference.grid.space)

    return Simulation(
        scans=tuple(scans),
        images=tuple(
            Scan(image[None], scan.grid, thickness_mm=scan.thickness_mm, source=scan.source, contrast=scan.contrast)
            for scan, image in zip(scans, images, strict=True)
        ),
        truth=create_volume(reference.image),
        brain=create_volume(reference.brain_mask.to(torch.uint8)),
        lesions=create_volume(reference.lesion_fraction),
        settings=_convert_to_record(options) | _convert_to_record(parameters),
    )


def _convert_to_record(struct: msgspec.Struct) -> dict[str, object]:
    """Return the fields by their encoded names. NumPy scalars, which callers may pass, become Python numbers."""
    return msgspec.to_builtins(struct, enc_hook=lambda scalar: scalar.item())
