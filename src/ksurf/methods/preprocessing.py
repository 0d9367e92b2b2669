"""Preprocessing that all methods share: reorientation, coil combination and intensity normalization."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from ksurf.core.enhance_options import DEFAULT_OPTIONS, EnhanceOptions
from ksurf.core.geometry import AxisTransform, Grid, Volume
from ksurf.methods.multicoil import apply_acs_coil_maps, estimate_whitening_bias_field
from ksurf.methods.network_input import NetworkInput
from ksurf.methods.normalization import AcquisitionGeometry, estimate_intensity_scale, normalize_image
from ksurf.operators.fft import centered_ifft
from ksurf.operators.noise import prewhiten_coil_images
from ksurf.operators.resampling import resample_volume, resize_axis
from ksurf.scans.scan import Scan


@dataclass(frozen=True, eq=False)
class PreprocessedScan:
    """A scan as a `NetworkInput` on the acquisition grid `grid`, with what is needed to invert the normalization.

    The input's intensity is `offset + intensity_scale * bias_field * image`. `bias_field` undoes the smooth
    intensity change that prewhitening causes, and `coil_maps` give the coil images before prewhitening.
    """

    network_input: NetworkInput
    grid: Grid
    intensity_scale: float
    offset: float = 0.0
    bias_field: Tensor | None = None
    coil_maps: Tensor | None = None

    def compute_gain(self, grid: Grid) -> np.ndarray | float:
        """Return the factor from normalized intensity to the input's units, on `grid`."""
        if self.bias_field is None:
            return self.intensity_scale
        bias_field = Volume(self.bias_field.cpu().numpy(), self.grid.affine)
        return self.intensity_scale * resample_volume(bias_field, grid, linear=True, fill_value=1.0).data

    def rescale_intensity(self, factor: float) -> "PreprocessedScan":
        """Return the same scan, normalized by an intensity scale that is `factor` times as large."""
        scan = self.network_input
        network_input = replace(scan, image=scan.image / factor, noise_std=scan.noise_std / factor)
        return replace(self, network_input=network_input, intensity_scale=self.intensity_scale * factor)

    def normalize_volume(self, volume: Volume) -> Tensor:
        """Resample an image in the input's units to the acquisition grid, and normalize it."""
        data = (resample_volume(volume, self.grid).data - self.offset) / self.compute_gain(self.grid)
        return torch.as_tensor(data, device=self.network_input.image.device)

    def upsample_image(self, image: Tensor, voxel_mm: float) -> Tensor:
        """Resample from the acquisition grid to isotropic voxels over the same field of view."""
        for axis, size in enumerate(self.grid.with_voxel_size(voxel_mm).shape):
            image = resize_axis(image, size, voxel_mm / self.network_input.voxel_mm[axis], axis)
        return image

    def downsample_image(self, image: Tensor, voxel_mm: float) -> Tensor:
        """Resample from isotropic voxels to the acquisition grid."""
        for axis in (2, 1, 0):
            image = resize_axis(image, self.grid.shape[axis], self.network_input.voxel_mm[axis] / voxel_mm, axis)
        return image

    def defer_kspace_completion(self, scan: Scan, low_field: Tensor) -> Callable[[], np.ndarray] | None:
        """Return a function that predicts the missing samples of `scan` from `low_field`; None unless it is Cartesian.

        The function holds tensors on the CPU only, so that a result does not retain GPU memory.
        """
        if scan.mask is None or self.coil_maps is None:
            return None
        return partial(_complete_kspace, scan, self.coil_maps.cpu(), low_field.cpu(), self.intensity_scale)


def _complete_kspace(scan: Scan, coil_maps: Tensor, low_field: Tensor, intensity_scale: float) -> np.ndarray:
    encoding = scan.create_encoding(AxisTransform.slices_last(scan.fov_grid))
    predicted = encoding.forward_unmasked(coil_maps * low_field).numpy()
    return np.where(np.asarray(scan.mask), scan.data, predicted * intensity_scale)


def preprocess_scan(scan: Scan, device: torch.device, options: EnhanceOptions = DEFAULT_OPTIONS) -> PreprocessedScan:
    """Reorient `scan` so that its slice axis is last, combine its coils, and normalize its intensity."""
    geometry = AcquisitionGeometry.from_scan(scan)
    peak = float(np.abs(scan.data).max())  # dividing by it keeps squares within the range of float32
    preprocess_data = _preprocess_complex_data if scan.is_complex else _preprocess_real_image
    preprocessed = preprocess_data(scan, geometry, peak, device)
    network_input = replace(preprocessed.network_input, contrast=scan.contrast, keep_contrast=options.keep_contrast)
    return replace(preprocessed, network_input=network_input)


def _preprocess_real_image(
    scan: Scan, geometry: AcquisitionGeometry, peak: float, device: torch.device
) -> PreprocessedScan:
    image = geometry.axis_transform(torch.as_tensor(scan.data[0] / peak, device=device))
    image, offset, scale, noise_std = normalize_image(image, geometry.voxel_mm)
    network_input = NetworkInput(image, geometry.voxel_mm, noise_std, scan.thickness_mm, fov_slices=geometry.fov_slices)
    return PreprocessedScan(network_input, geometry.grid, peak * scale, peak * offset)


def _preprocess_complex_data(
    scan: Scan, geometry: AcquisitionGeometry, peak: float, device: torch.device
) -> PreprocessedScan:
    encoding = scan.create_encoding(geometry.axis_transform, device)
    coil_images = encoding.adjoint(torch.as_tensor(scan.data / peak, device=device))
    is_multicoil = len(coil_images) > 1
    coil_images, whitening_matrix, noise_std = prewhiten_coil_images(coil_images, encoding, scan.noise_covariance)
    network_input = NetworkInput.from_coil_images(
        coil_images, encoding, geometry.voxel_mm, noise_std, scan.thickness_mm
    )
    if is_multicoil and scan.calibration is not None:
        acs_kspace = torch.as_tensor(scan.calibration / peak).to(coil_images)
        acs_images = geometry.axis_transform(centered_ifft(acs_kspace, [axis - 3 for axis in scan.fourier]))
        acs_images = torch.tensordot(whitening_matrix, acs_images, 1)
        network_input = apply_acs_coil_maps(network_input, coil_images, acs_images)
    scale = estimate_intensity_scale(network_input.image[geometry.fov_slices].abs(), geometry.voxel_mm)
    network_input = replace(
        network_input, image=network_input.image / scale, noise_std=noise_std / scale, fov_slices=geometry.fov_slices
    )
    coil_maps = network_input.coil_maps
    bias_field = None
    if is_multicoil and coil_maps is not None:
        coil_maps = torch.tensordot(torch.linalg.inv(whitening_matrix.cpu()).to(device), coil_maps, 1)
        bias_field = estimate_whitening_bias_field(network_input, coil_maps)[geometry.fov_slices]
    return PreprocessedScan(network_input, geometry.grid, peak * scale, bias_field=bias_field, coil_maps=coil_maps)
