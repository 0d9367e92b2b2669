"""The phase-encode lines of a Cartesian scan: whole readouts, the same for every slice."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ksurf.core.errors import KsurfError
from ksurf.core.geometry import get_other_axes
from ksurf.scans.operations import get_slice_axis
from ksurf.scans.scan import SPATIAL_AXES, Scan

MAX_LINES = 768
MIN_READOUT_COMPLETENESS = 0.95  # below 1, because a few acquired samples may be exactly zero by chance
ACS_FRACTION = 0.08  # the central lines that coil map and phase estimation need, whatever else is acquired


@dataclass(frozen=True, eq=False)
class PhaseEncodeLines:
    """The geometry of a scan's lines."""

    axis: int  # of the scan's grid
    count: int
    readout_mask: np.ndarray  # (x, y, z) with length 1 along `axis`: the samples that one line covers

    @classmethod
    def from_scan(cls, scan: Scan, phase_axis: str | None = None) -> PhaseEncodeLines:
        """Use `phase_axis`, or by default the in-plane Fourier axis with the smallest fraction of sampled lines."""
        candidates = [axis for axis in scan.fourier if axis != get_slice_axis(scan)]
        mask = scan.mask
        if mask is None or not candidates:
            raise KsurfError(
                "the scan is not in-plane Cartesian k-space, so it has no phase-encode lines. "
                "Give the pilot's raw data, with `fourier` if the file does not state its Fourier axes."
            )
        if phase_axis is not None:
            names = [SPATIAL_AXES[axis] for axis in candidates]
            if phase_axis.lower() not in names:
                raise KsurfError(
                    f"`phase_axis` must be an in-plane Fourier axis ({' or '.join(names)}), got {phase_axis!r}."
                )
            candidates = [SPATIAL_AXES.index(phase_axis.lower())]
        axis = min(candidates, key=lambda candidate: np.mean(mask.any(get_other_axes(candidate))))
        count = scan.grid.shape[axis]
        if count > MAX_LINES:
            raise KsurfError(f"the scan has {count} phase-encode lines, over the limit of {MAX_LINES}. Check `axes`.")
        return cls(axis, count, _compute_readout_mask(mask, axis))

    def compute_completeness(self, mask: np.ndarray) -> np.ndarray:
        """Return the fraction of each line's readout that the sampling mask (x, y, z) contains."""
        return mask.sum(get_other_axes(self.axis)) / self.readout_mask.sum()

    def find_acquired(self, mask: np.ndarray) -> np.ndarray:
        """Return for each line whether the sampling mask (x, y, z) contains its whole readout."""
        return self.compute_completeness(mask) >= MIN_READOUT_COMPLETENESS

    def create_mask(self, line_indices: Sequence[int] | np.ndarray) -> np.ndarray:
        """Return the sampling mask (x, y, z) of the lines `line_indices`."""
        is_selected = np.isin(np.arange(self.count), line_indices)
        return np.expand_dims(is_selected, get_other_axes(self.axis)) & self.readout_mask


def get_central_lines(line_count: int, fraction: float) -> list[int]:
    """Return the indices of the central `fraction` of the lines, from the center outward."""
    distances = np.abs(np.arange(line_count) - line_count // 2)
    return np.argsort(distances, kind="stable")[: max(1, round(fraction * line_count))].tolist()


def reduce_to_fourier_axes(mask: np.ndarray, scan: Scan) -> np.ndarray:
    """Reduce a sampling mask (x, y, z) to the scan's Fourier axes, in the order in which its file stores them."""
    layout = scan.source.layout
    order = [SPATIAL_AXES.index(name) for name in layout.axes if name in SPATIAL_AXES] if layout else range(3)
    reduced = np.asarray(mask.any(tuple(axis for axis in range(3) if axis not in scan.fourier)))
    return reduced.transpose([scan.fourier.index(axis) for axis in order if axis in scan.fourier])


def _compute_readout_mask(mask: np.ndarray, phase_axis: int) -> np.ndarray:
    """Return the bounding box of the samples: a readout has no gaps, but a partial echo or zero padding shortens it."""
    readout_mask = np.asarray(mask.any(phase_axis, keepdims=True))
    for axis in get_other_axes(phase_axis):
        sampled_indices = np.flatnonzero(readout_mask.any(get_other_axes(axis)))
        readout_mask = np.broadcast_to(readout_mask.any(axis, keepdims=True), readout_mask.shape).copy()
        readout_mask.swapaxes(0, axis)[: sampled_indices[0]] = False
        readout_mask.swapaxes(0, axis)[sampled_indices[-1] + 1 :] = False
    return readout_mask
