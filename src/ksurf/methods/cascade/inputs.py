"""The cascade's batched input, which training simulates and inference builds from one scan."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from ksurf.methods.cascade.conditioning import ScanDescription, compute_conditioning
from ksurf.methods.network_input import NetworkInput


@dataclass(frozen=True, eq=False)
class CascadeInput:
    """Scans on one grid. `image` (batch, x, y, slice) is as in `NetworkInput`; images have no `apply_normal`."""

    image: Tensor
    conditioning: Tensor  # (batch, CONDITIONING_SIZE)
    voxel_mm: tuple[float, ...]
    apply_normal: Callable[[Tensor], Tensor] | None = None
    fov_slices: tuple[slice, ...] = ()

    @classmethod
    def from_network_input(cls, scan: NetworkInput) -> CascadeInput:
        """Return a batch of one."""
        description = ScanDescription(
            voxel_mm=scan.voxel_mm,
            thickness_mm=scan.thickness_mm,
            coil_count=1 if scan.coil_maps is None else len(scan.coil_maps),
            contrast=scan.contrast,
            keep_contrast=scan.keep_contrast,
        )
        noise_std = torch.tensor([scan.noise_std], device=scan.image.device)
        density = None if scan.encoding is None else scan.encoding.density[None]
        return cls(
            image=scan.image[None],
            conditioning=compute_conditioning([description], noise_std, density),
            voxel_mm=scan.voxel_mm,
            apply_normal=None if scan.encoding is None else lambda images: scan.apply_normal(images[0])[None],
            fov_slices=scan.fov_slices,
        )
