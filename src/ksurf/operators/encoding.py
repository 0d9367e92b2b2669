"""The Fourier encoding operator (forward model) that simulation and reconstruction share, and its Cartesian form."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Protocol

from ksurf.core.arrays import Array, get_namespace
from ksurf.core.geometry import AxisTransform
from ksurf.operators.fft import centered_fft, centered_ifft

if TYPE_CHECKING:
    from torch import Tensor


class Encoding(Protocol):
    """A linear operator from coil images (coil, x, y, slice) to k-space samples."""

    def forward_unmasked(self, coil_images: Tensor) -> Tensor:
        """Return every sample of the scan's array, acquired or not."""

    def forward(self, coil_images: Tensor) -> Tensor:
        """Return the acquired samples, with zeros for the rest."""

    def adjoint(self, samples: Tensor) -> Tensor:
        """Return the zero-filled coil images. Non-Cartesian samples are density-compensated."""

    def normal(self, coil_images: Tensor) -> Tensor:
        """Apply the normal operator, `adjoint` after `forward`, as cheaply as the sampling allows."""

    @property
    def density(self) -> Tensor:
        """The sampling density, from 0 to 1, on the centered k-space grid of the images."""


@dataclass(frozen=True, eq=False)
class CartesianEncoding:
    """Masked Fourier encoding on a Cartesian grid.

    `mask` and `axes` (negative indices) refer to the axis order in which the samples are stored. `axis_transform`
    reorients an image from that order to the caller's. With `skip_constant_axes`, `normal` leaves out the FFTs that
    cancel; finding them synchronizes a GPU with the host.
    """

    mask: Array  # with a NumPy array, every method but `normal` works on NumPy arrays
    axes: tuple[int, ...]
    axis_transform: AxisTransform = field(default_factory=AxisTransform)
    skip_constant_axes: bool = True

    def forward_unmasked(self, coil_images: Tensor) -> Tensor:
        return centered_fft(self.axis_transform.inverse(coil_images), self.axes)

    def forward(self, coil_images: Tensor) -> Tensor:
        return self.forward_unmasked(coil_images) * self.mask

    def adjoint[A: Array](self, samples: A) -> A:
        return self.axis_transform(centered_ifft(samples * self.mask, self.axes))

    def normal(self, coil_images: Tensor) -> Tensor:
        # Masking is a circular convolution, which commutes with the centering shifts.
        axes, mask = self._normal_filter
        if not axes:
            return coil_images * mask
        fft = get_namespace(mask).fft
        return fft.ifftn(fft.fftn(coil_images, dim=axes) * mask, dim=axes)

    @property
    def density(self) -> Tensor:
        mask = self._reoriented_mask
        image_axes = tuple(axis for axis in (-3, -2, -1) if axis not in self._reoriented_axes)
        xp = get_namespace(mask)
        return xp.broadcast_to(xp.mean(mask, axis=image_axes, keepdims=True), mask.shape) if image_axes else mask

    @cached_property
    def _normal_filter(self) -> tuple[list[int], Tensor]:
        """The reoriented Fourier axes along which the mask varies (other FFTs cancel), and the uncentered mask."""
        mask = self._reoriented_mask
        axes = self._reoriented_axes
        if self.skip_constant_axes:
            axes = [axis for axis in axes if (mask != mask.narrow(axis, 0, 1)).any()]
        return axes, get_namespace(mask).fft.ifftshift(mask, axes) if axes else mask

    @property
    def _reoriented_axes(self) -> list[int]:
        return [new - 3 for new, old in enumerate(self.axis_transform.order) if old - 3 in self.axes]

    @cached_property
    def _reoriented_mask(self) -> Tensor:
        xp = get_namespace(self.mask)
        mask = self.axis_transform(xp.asarray(self.mask, dtype=xp.float32))
        for axis in self._reoriented_axes:
            if self.axis_transform.flipped[axis] and mask.shape[axis] % 2 == 0:
                mask = xp.roll(
                    mask, 1, axis
                )  # flipping an image mirrors k-space about DC, not about the array's middle
        return mask
