"""Predicting the reconstruction error of a partial scan, and its Gaussian model, from the uncertainty in two slabs."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ksurf.core.geometry import AxisTransform
from ksurf.methods.model_io import Model
from ksurf.methods.preprocessing import preprocess_scan
from ksurf.methods.reconstruction import Reconstruction
from ksurf.methods.registry import reconstruct_scan
from ksurf.operators.fft import centered_fft, compute_frequencies
from ksurf.operators.resampling import resample_volume
from ksurf.operators.segmentation import segment_brain_in_plane
from ksurf.planning.posterior import ColumnModel
from ksurf.scans.operations import compute_frequency_coverage, convert_to_slices, extract_middle_slab, get_slice_axis
from ksurf.scans.scan import Scan

SLAB_MM = 25
SLAB_MARGIN_MM = 5
SLAB_QUANTILES = (0.45, 0.8)  # of the cumulative signal along the slice axis
COLUMN_QUANTILES = (0.3, 0.65)  # of the cumulative variance along the readout axis
# The width of the band around each readout frequency, both in cycles per pixel.
READOUT_BAND_WIDTHS = {0.03: 0.07, 0.12: 0.13, 0.3: 0.3}
MIN_FIT_FREQUENCY = 0.03  # cycles per mm
MIN_FIT_SAMPLES = 4
EXPONENT_RANGE = (-4.5, -2.5)
DEFAULT_EXPONENT = -3.3
MIN_IMAGINARY_POWER_RATIO = 0.03


@dataclass(frozen=True, eq=False)
class ErrorEstimate:
    relative_rmse: float  # predicted root-mean-square error in the brain, over the intensity scale
    columns: list[ColumnModel]


@dataclass(frozen=True)
class PowerLaw:
    """The power spectrum `amplitude * frequency ** exponent` of an image's real part, in cycles per mm."""

    amplitude: float
    exponent: float
    imaginary_power_ratio: float


def estimate_error(scan: Scan, phase_axis: int, model: Model, device: torch.device) -> ErrorEstimate:
    """Reconstruct one or two slabs of `scan` with `model`, and summarize their uncertainty."""
    scan = convert_to_slices(scan)
    brain_stds = []
    columns = []
    for slab in _extract_slabs(scan):
        reconstruction = reconstruct_scan(slab, model, device)
        brain_stds.append(_extract_brain_std(reconstruction))
        columns += _build_column_models(slab, reconstruction, phase_axis)
    rms_std = float(np.sqrt(np.mean(np.concatenate(brain_stds) ** 2)))
    tail_factor = model.manifest.calibration.error_tail.compute_factor(compute_frequency_coverage(scan, phase_axis))
    return ErrorEstimate(rms_std * tail_factor, columns)


def _extract_slabs(scan: Scan) -> list[Scan]:
    slice_axis = get_slice_axis(scan)
    if scan.grid.fov_mm[slice_axis] <= len(SLAB_QUANTILES) * SLAB_MM:
        return [scan]
    other_axes = tuple(axis for axis in range(4) if axis != slice_axis + 1)
    cumulative_signal = np.abs(scan.data).max(other_axes).cumsum(dtype=float)
    slice_indices = np.searchsorted(cumulative_signal, np.multiply(SLAB_QUANTILES, cumulative_signal[-1]))
    return [extract_middle_slab(scan, SLAB_MM, index / len(cumulative_signal)) for index in slice_indices]


def _extract_brain_std(reconstruction: Reconstruction) -> np.ndarray:
    """Return the relative uncertainty of brain voxels, excluding the slab's ends, which lack through-plane context."""
    voxel_mm = reconstruction.image.grid.voxel_mm
    plane_count = reconstruction.image.data.shape[2]
    margin = min(round(SLAB_MARGIN_MM / voxel_mm[2]), (plane_count - 1) // 2)
    window = np.s_[::2, ::2, margin : plane_count - margin : 2]
    brain_mask = np.zeros(0, bool)
    if reconstruction.tissues is not None:
        brain_mask = reconstruction.tissues.compute_brain_mask(reconstruction.image.grid)[window]
    if not brain_mask.any():  # a phantom
        image = reconstruction.image.data[window] / reconstruction.intensity_scale
        brain_mask = segment_brain_in_plane(image, 2 * float(voxel_mm[0]))
    return reconstruction.std.data[window][brain_mask] / reconstruction.intensity_scale


def _build_column_models(slab: Scan, reconstruction: Reconstruction, phase_axis: int) -> list[ColumnModel]:
    """Model two columns of the slab's middle slice, each in every band of readout frequencies."""
    network_input = preprocess_scan(slab, torch.device("cpu")).network_input
    assert network_input.coil_maps is not None  # the slab is k-space
    slice_axis = get_slice_axis(slab)
    to_scan_order = AxisTransform.slices_last(slab.fov_grid).inverse
    to_phase_first = AxisTransform((phase_axis, 3 - phase_axis - slice_axis, slice_axis))
    image = to_phase_first(to_scan_order(network_input.image))
    slice_index = image.shape[2] // 2
    coil_maps = to_phase_first(to_scan_order(network_input.coil_maps))[..., slice_index]
    std_volume = resample_volume(reconstruction.std, slab.grid, linear=True).data / reconstruction.intensity_scale
    std = to_phase_first(torch.as_tensor(std_volume))[..., slice_index]
    relative_std = std / std.square().mean().sqrt()
    pixel_mm = to_phase_first.transform_grid(slab.grid).voxel_mm
    spectrum = _fit_power_law(image, network_input.noise_std, pixel_mm[1])
    phase_frequencies = compute_frequencies(len(image)) / pixel_mm[0]
    cumulative_variance = relative_std.square().sum(0).cumsum(0)
    column_indices = torch.searchsorted(cumulative_variance, cumulative_variance[-1] * torch.tensor(COLUMN_QUANTILES))
    columns = []
    for column_index in column_indices.tolist():
        for readout_frequency, band_width in READOUT_BAND_WIDTHS.items():
            frequencies = phase_frequencies.hypot(torch.tensor(readout_frequency / pixel_mm[1]))
            column = ColumnModel(
                coil_maps=coil_maps[:, :, column_index],
                relative_std=relative_std[:, column_index],
                power_spectrum=spectrum.amplitude * frequencies**spectrum.exponent,
                imaginary_power_ratio=spectrum.imaginary_power_ratio,
                noise_std=network_input.noise_std,
                weight=band_width,
            )
            columns.append(column)
    return columns


def _fit_power_law(image: Tensor, noise_std: float, readout_pixel_mm: float) -> PowerLaw:
    """Fit the spectrum of the three central readouts of `image` (phase, readout, slice).

    The spectrum of a brain is nearly isotropic, so the readout direction predicts the power of the missing lines.
    """
    real_power = _compute_readout_power(image.real) - noise_std**2
    imaginary_power = _compute_readout_power(image.imag) - noise_std**2
    frequencies = np.abs(compute_frequencies(len(real_power)).numpy()) / readout_pixel_mm
    is_usable = (frequencies > MIN_FIT_FREQUENCY) & (real_power > noise_std**2)
    if is_usable.sum() < MIN_FIT_SAMPLES:  # only the center of k-space exceeds the noise
        return PowerLaw((noise_std**2 + 1e-8) * MIN_FIT_FREQUENCY**-DEFAULT_EXPONENT, DEFAULT_EXPONENT, 1.0)
    log_frequencies = np.log(frequencies[is_usable])
    log_power = np.log(real_power[is_usable])
    exponent = float(np.clip(np.polyfit(log_frequencies, log_power, 1)[0], *EXPONENT_RANGE))
    amplitude = float(np.exp(np.mean(log_power - exponent * log_frequencies)))
    power_ratio = np.median(imaginary_power[is_usable] / real_power[is_usable])
    return PowerLaw(amplitude, exponent, float(np.clip(power_ratio, MIN_IMAGINARY_POWER_RATIO, 1)))


def _compute_readout_power(image: Tensor) -> np.ndarray:
    center = len(image) // 2
    return centered_fft(image, [0, 1])[center - 1 : center + 2].abs().square().mean((0, 2)).numpy()
