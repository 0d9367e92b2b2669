"""The normalized input of every method: a coil-combined image with its SENSE forward model."""

from __future__ import annotations

from dataclasses import dataclass

from torch import Tensor

from ksurf.core.contrasts import ContrastName
from ksurf.operators.coils import combine_coils, estimate_coil_maps
from ksurf.operators.encoding import Encoding


@dataclass(frozen=True, eq=False)
class NetworkInput:
    """A scan of shape (x, y, slice), normalized by its intensity scale.

    For an image input, `image` is real, and `encoding` and `coil_maps` are None. For k-space, `image` is the complex
    adjoint A^H y, where A multiplies by `coil_maps` and then applies `encoding`.
    """

    image: Tensor
    voxel_mm: tuple[float, ...]
    noise_std: float
    thickness_mm: float | None = None
    encoding: Encoding | None = None
    coil_maps: Tensor | None = None
    fov_slices: tuple[slice, ...] = ()  # crops the oversampling from `image`
    contrast: ContrastName | None = None
    keep_contrast: bool = False

    @classmethod
    def from_coil_images(
        cls,
        coil_images: Tensor,
        encoding: Encoding,
        voxel_mm: tuple[float, ...],
        noise_std: float,
        thickness_mm: float | None = None,
    ) -> NetworkInput:
        """Estimate coil maps from zero-filled `coil_images` (coil, x, y, slice), and combine the coils."""
        coil_maps = estimate_coil_maps(coil_images, (voxel_mm[0], voxel_mm[1]))
        return cls(combine_coils(coil_images, coil_maps), voxel_mm, noise_std, thickness_mm, encoding, coil_maps)

    def apply_normal(self, image: Tensor) -> Tensor:
        """Apply the normal operator A^H A, which is the identity for an image input."""
        if self.encoding is None or self.coil_maps is None:
            return image
        return combine_coils(self.encoding.normal(self.coil_maps * image), self.coil_maps)

    def restore_acquired_samples(self, image: Tensor) -> Tensor:
        """Hard data consistency: return |x + A^H (y - A x)| for x = `image`. For an image input, return that input."""
        if self.encoding is None:
            return self.image
        return (image + self.image - self.apply_normal(image)).abs()
