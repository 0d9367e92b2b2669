"""Estimating a scanner profile from a few scans, by simulation-based moment matching.

The SNR and contrast are those at which simulated scans have the same statistics, so the estimators' biases cancel.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import msgspec
import numpy as np

from ksurf.core.errors import KsurfError
from ksurf.datasets.subjects import Subject
from ksurf.operators.masks import Pattern
from ksurf.repair.resolution.restoration import restore_resolution
from ksurf.scans.operations import get_slice_axis
from ksurf.scans.scan import Scan
from ksurf.simulation.contrast import Weighting
from ksurf.simulation.random_fields import Range
from ksurf.simulation.scanner_profile import (
    MAX_COILS,
    MAX_VOXEL_MM,
    MAX_ZERO_FILL,
    MIN_VOXEL_MM,
    SamplingConfig,
    ScannerProfile,
)
from ksurf.simulation.simulate import simulate
from ksurf.workflows.adaptation.sampling_summary import SamplingSummary
from ksurf.workflows.adaptation.scan_statistics import SLAB_MM, ScanStatistics

SLAB_OFFSET_MM = 10
# The profile's ranges extend beyond the estimates by these factors, and by this difference of the gray-white ratio.
SNR_MARGIN = 1.2
SAMPLING_FRACTION_MARGIN = 1.1
VOXEL_SIZE_TOLERANCE = 0.1  # relative; the estimated resolution varies among the scans of one protocol
CONTRAST_MARGIN = 0.06
DEFAULT_THICKNESS_RATIOS = (0.8, 1.0)
MAX_THICKNESS_RATIO = 3
MIN_GAPLESS_THICKNESS_RATIO = 0.95
OBLONG_PIXEL_TOLERANCE = 0.03
# The values at which scans are simulated.
INITIAL_SNR_RANGE = (2, 300)
SNR_GRID_FACTORS = (4, 1.5, 0.8, 0.4)
GRAY_WHITE_RATIO_GRID = (0.55, 0.7, 0.85, 1.0)
DEFAULT_GRAY_WHITE_RATIO = 0.85


@dataclass(frozen=True, eq=False)
class Observation:
    """One of the scanner's scans, with what was estimated from it alone."""

    scan: Scan
    statistics: ScanStatistics
    sampling: SamplingSummary
    weighting: Weighting

    @classmethod
    def from_scan(cls, scan: Scan, weighting: Weighting | None) -> Observation:
        scan = restore_resolution(scan)  # the grid on which `enhance` runs the adapted model
        statistics = ScanStatistics.from_scan(scan)
        return cls(scan, statistics, statistics.summarize_sampling(), weighting or _detect_weighting(scan, statistics))

    def has_protocol_of(self, other: Observation) -> bool:
        is_same_kind = (self.weighting, self.scan.is_complex) == (other.weighting, other.scan.is_complex)
        return is_same_kind and np.allclose(
            self.statistics.voxel_mm, other.statistics.voxel_mm, rtol=VOXEL_SIZE_TOLERANCE
        )

    @property
    def spacing_mm(self) -> float:
        return self.statistics.voxel_mm[2]

    @property
    def resolution_mm(self) -> float:
        return float(self.sampling.zero_fill * np.mean(self.statistics.voxel_mm[:2]))

    @property
    def encoding_3d_probability(self) -> float:
        """0 or 1 for k-space. An image does not show its encoding, unless its slices have a gap."""
        if self.scan.fourier:
            return float(get_slice_axis(self.scan) in self.scan.fourier)
        thickness_mm = self.scan.thickness_mm
        return 0.0 if thickness_mm and thickness_mm < MIN_GAPLESS_THICKNESS_RATIO * self.spacing_mm else 0.5


@dataclass(frozen=True, eq=False)
class ProtocolFit:
    """Matches the noise and contrast statistics of the scans of one protocol with those of simulations."""

    observations: Sequence[Observation]
    slabs: Sequence[Subject]

    def fit_snr_and_contrast(self) -> tuple[list[float], float]:
        """Return the SNR of each scan, and the protocol's ratio of gray to white matter."""
        noises = np.array([self._estimate_noise(observation.statistics) for observation in self.observations])
        noises = noises.clip(1e-3)
        zero_fill = self.observations[0].sampling.zero_fill
        initial_snr = float(np.clip(1 / zero_fill / np.median(noises), *INITIAL_SNR_RANGE))
        ratio = DEFAULT_GRAY_WHITE_RATIO
        if self.observations[0].weighting == "T1w":
            ratio = self._fit_gray_white_ratio(initial_snr)
        snr_grid = initial_snr * np.array(SNR_GRID_FACTORS)
        simulated_noises = np.maximum.accumulate([self._simulate_statistics(snr, ratio)[0] for snr in snr_grid])
        return (1 / np.interp(noises, simulated_noises, 1 / snr_grid)).tolist(), ratio

    def _fit_gray_white_ratio(self, snr: float) -> float:
        contrast = np.median([observation.statistics.estimate_contrast() for observation in self.observations])
        simulated_contrasts = [self._simulate_statistics(snr, ratio)[1] for ratio in GRAY_WHITE_RATIO_GRID]
        # The contrast decreases with the ratio, and `interp` needs increasing values.
        return float(np.interp(-contrast, -np.minimum.accumulate(simulated_contrasts), GRAY_WHITE_RATIO_GRID))

    def _estimate_noise(self, statistics: ScanStatistics) -> float:
        """Apply the one estimator that suits all the real scans."""
        use_air = all(observation.statistics.air_noise_std for observation in self.observations)
        return statistics.estimate_noise(self.observations[0].sampling.zero_fill, use_air=use_air)

    def _simulate_statistics(self, snr: float, gray_white_ratio: float) -> tuple[float, float]:
        """Return the median noise and contrast statistics of simulated scans of `slabs`."""
        profile = msgspec.structs.replace(
            _build_stated_profile(self.observations),
            snr=(snr, snr),
            gray_white_ratio=(gray_white_ratio, gray_white_ratio),
            bias_probability=0,
            bright_scalp_probability=0,
        )
        samples = []
        for seed, slab in enumerate(self.slabs):
            simulation = simulate(slab, profile, seed=seed)
            scan = simulation.scan if self.observations[0].scan.is_complex else simulation.image
            statistics = ScanStatistics.from_scan(replace(scan, thickness_mm=None))
            samples.append((self._estimate_noise(statistics), statistics.estimate_contrast()))
        noise, contrast = np.median(samples, axis=0).tolist()
        return noise, contrast


def estimate_profile(
    scans: Sequence[Scan], subjects: Sequence[Subject], weighting: Weighting | None = None
) -> ScannerProfile:
    """Estimate the profile of the scanner that acquired `scans`, by simulating scans of the high-field `subjects`."""
    slabs = [_extract_slab(subject) for subject in subjects]
    observations = []
    snrs = []
    t1w_ratios = []
    for protocol in _group_by_protocol([Observation.from_scan(scan, weighting) for scan in scans]):
        protocol_snrs, ratio = ProtocolFit(protocol, _select_slabs(slabs, protocol[0].weighting)).fit_snr_and_contrast()
        observations += protocol
        snrs += protocol_snrs
        if protocol[0].weighting == "T1w":
            t1w_ratios.append(ratio)
    resolution_mm = np.median([observation.resolution_mm for observation in observations])
    profile = msgspec.structs.replace(
        _build_stated_profile(observations),
        snr=(round(min(snrs) / SNR_MARGIN, 1), round(max(snrs) * SNR_MARGIN, 1)),
        description=(
            f"From {len(observations)} scan(s): SNR {np.median(snrs):.1f}, "
            f"true in-plane resolution {resolution_mm:.2f} mm"
        ),
    )
    if not t1w_ratios:
        return profile
    ratio_range = (round(min(t1w_ratios) - CONTRAST_MARGIN, 2), round(max(t1w_ratios) + CONTRAST_MARGIN, 2))
    return msgspec.structs.replace(profile, gray_white_ratio=ratio_range)


def _detect_weighting(scan: Scan, statistics: ScanStatistics) -> Weighting:
    """Return the scan's contrast if it is known; otherwise T2w if CSF is bright, and T1w if it is not."""
    return scan.contrast or ("T2w" if statistics.has_bright_csf() else "T1w")


def _select_slabs(slabs: Sequence[Subject], weighting: Weighting) -> list[Subject]:
    """Return the slabs that have the contrast `weighting`, or else the T1w slabs, from which it is synthesized."""
    for contrast in (weighting, "T1w"):
        if selected_slabs := [slab for slab in slabs if slab.contrast == contrast]:
            return selected_slabs
    raise KsurfError(
        f"a scan is {weighting}, which cannot be simulated from the {slabs[0].contrast} training subjects in "
        "`highfield`. Add T1w subjects, or correct `contrast`."
    )


def _extract_slab(subject: Subject) -> Subject:
    plane_count = round(SLAB_MM / subject.grid.voxel_mm[2])
    return subject.crop_around_brain((*subject.image.shape[:2], plane_count), SLAB_OFFSET_MM)


def _group_by_protocol(observations: Sequence[Observation]) -> list[list[Observation]]:
    """Group the scans that can use the same simulations, and give each group its median zero-fill factor."""
    groups: list[list[Observation]] = []
    for observation in observations:
        if matching_group := next((group for group in groups if observation.has_protocol_of(group[0])), None):
            matching_group.append(observation)
        else:
            groups.append([observation])
    protocols = []
    for group in groups:
        zero_fill = float(np.median([member.sampling.zero_fill for member in group]))
        protocols.append([replace(member, sampling=replace(member.sampling, zero_fill=zero_fill)) for member in group])
    return protocols


def _build_stated_profile(observations: Sequence[Observation]) -> ScannerProfile:
    """Return the profile that headers and sampling masks state, with a placeholder for the SNR."""
    voxel_mm = np.array([observation.statistics.voxel_mm for observation in observations])
    if not MIN_VOXEL_MM <= voxel_mm[:, :2].min() <= voxel_mm.max() <= MAX_VOXEL_MM:
        raise KsurfError(
            f"only scanners with voxels of {MIN_VOXEL_MM}-{MAX_VOXEL_MM} mm can be simulated, got "
            f"{voxel_mm.min():.3g}-{voxel_mm.max():.3g} mm. Check `voxel_size`."
        )
    thickness_ratios = [item.scan.thickness_mm / item.spacing_mm for item in observations if item.scan.thickness_mm]
    zero_fills = [item.sampling.zero_fill for item in observations if item.sampling.zero_fill > 1]
    partial_fouriers = [item.sampling.partial_fourier for item in observations if item.sampling.partial_fourier < 1]
    is_oblong = np.abs(voxel_mm[:, 0] / voxel_mm[:, 1] - 1) > OBLONG_PIXEL_TOLERANCE
    profile = ScannerProfile(
        pixel_mm=_compute_range(voxel_mm[:, :2].ravel().tolist()),
        spacing_mm=_compute_range(voxel_mm[:, 2].tolist()),
        snr=(1.0, 1.0),
        thickness_over_spacing=_compute_range(thickness_ratios or DEFAULT_THICKNESS_RATIOS, limit=MAX_THICKNESS_RATIO),
        coil_counts=tuple(sorted({min(len(item.scan.data), MAX_COILS) for item in observations})),
        encoding_3d_probability=_compute_probability([item.encoding_3d_probability for item in observations]),
        oblong_pixel_probability=_compute_probability(is_oblong.tolist()),
        zero_fill_probability=round(len(zero_fills) / len(observations), 2),
        partial_fourier_probability=round(len(partial_fouriers) / len(observations), 2),
        contrasts=tuple(dict.fromkeys(item.weighting for item in observations)),
        sampling=_build_sampling_config(observations),
    )
    if zero_fills:
        profile = msgspec.structs.replace(profile, zero_fill=_compute_range(zero_fills, limit=MAX_ZERO_FILL))
    if partial_fouriers:
        profile = msgspec.structs.replace(profile, partial_fourier=_compute_range(partial_fouriers))
    return msgspec.convert(msgspec.to_builtins(profile), ScannerProfile)  # only conversion checks the constraints


def _build_sampling_config(observations: Sequence[Observation]) -> SamplingConfig:
    patterns: list[Pattern] = []
    fractions = []
    for observation in observations:
        patterns += observation.sampling.patterns
        if observation.sampling.sampling_fraction < 1:
            fractions.append(observation.sampling.sampling_fraction)
    return SamplingConfig(
        patterns=tuple(dict.fromkeys(patterns)),
        sampling_fraction=_compute_range(fractions, SAMPLING_FRACTION_MARGIN, limit=1) if fractions else (1.0, 1.0),
        kspace_probability=_compute_probability([observation.scan.is_complex for observation in observations]),
    )


def _compute_range(values: Sequence[float], margin: float = 1.0, *, limit: float = math.inf) -> Range:
    """Return the range of `values`, widened by the factor `margin`, with its maximum clipped to `limit`."""
    return round(float(min(values)) / margin, 2), round(min(float(max(values)) * margin, limit), 2)


def _compute_probability(values: Sequence[float]) -> float:
    return round(float(np.mean(values)), 2)
