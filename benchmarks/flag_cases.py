"""Simulated scans for the benchmark of flags: sound ones, and one generator for each defect."""

from collections.abc import Callable
from copy import replace
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import get_args

import numpy as np
from scipy import fft

import ksurf
from benchmarks import flag_defects as defects
from ksurf.datasets.subjects import load_subject
from ksurf.io.paths import get_stem
from ksurf.operators.masks import Pattern, create_sampling_mask
from ksurf.operators.resampling import resample_volume
from ksurf.simulation.scanner_profile import load_scanner

SCANNERS = ("64mT", "50mT", "64mT", "0.3T")
CONTRASTS = ("T1w", "T2w", "FLAIR")
NOISE_FREE_SNR = 1e4
UNDERSAMPLED_PATTERNS = get_args(Pattern)[1:]
SLAB_SLICE_COUNT = 3


@dataclass(frozen=True, eq=False)
class Head:
    """Noise-free coil images (coil, x, y, z) with a brain intensity of 1, and the SNR range of their scanner."""

    images: np.ndarray
    brain_mask: np.ndarray
    voxel_mm: np.ndarray
    snr_range: np.ndarray

    def acquire_scan(
        self,
        rng: np.random.Generator,
        images: np.ndarray | None = None,
        mask: np.ndarray | None = None,
        *,
        as_kspace: bool,
    ) -> ksurf.Scan:
        """Add noise to `images`, by default the head's own, and apply the in-plane sampling `mask`."""
        images = self.images if images is None else images
        snr = float(np.exp(rng.uniform(*np.log(self.snr_range))))
        images = images + rng.standard_normal((*images.shape, 2), np.float32).view(np.complex64)[..., 0] / snr
        grid = ksurf.Grid.create_centered(images.shape[1:], self.voxel_mm)
        if mask is None and not as_kspace:
            return ksurf.Scan(np.linalg.norm(images, axis=0)[None], grid)
        mask = np.broadcast_to(True if mask is None else mask[..., None], grid.shape).copy()
        scan = ksurf.Scan(defects.transform_to_kspace(images) * mask, grid, fourier=(0, 1), mask=mask)
        return scan if as_kspace else ksurf.Scan(scan.compute_zero_filled().data[None], grid)

    def get_brain_range(self, axis: int) -> tuple[int, int]:
        indices = np.flatnonzero(self.brain_mask.any(tuple({0, 1, 2} - {axis})))
        return int(indices[0]), int(indices[-1]) + 1

    def select_slab(self, rng: np.random.Generator) -> np.ndarray:
        start, stop = self.get_brain_range(2)
        first = round(start + rng.uniform(0.25, 0.75) * (stop - start))
        return self.images[..., first : first + SLAB_SLICE_COUNT]


def simulate_head(path: Path, index: int, cache_directory: Path | None) -> Head:
    """Simulate the subject at `path`. `index` selects the scanner, the contrast and whether lesions are added."""
    cache_path = cache_directory / f"{get_stem(path)}_{index}.npz" if cache_directory else None
    if cache_path and cache_path.exists():
        return Head(**np.load(cache_path))
    subject = load_subject(path)
    profile = load_scanner(SCANNERS[index % len(SCANNERS)])
    is_t1w = subject.contrast == "T1w"
    simulation = ksurf.simulate(
        subject,
        replace(profile, snr=(NOISE_FREE_SNR,) * 2),
        seed=index,
        contrast=CONTRASTS[index % len(CONTRASTS)] if is_t1w else "unchanged",
        lesions=5 * (index % 2) * is_t1w,
        coils=2 if index % 6 == 5 else 1,
    )
    scan = simulation.scan
    axes = [axis + 1 for axis in scan.fourier]
    images = fft.fftshift(fft.ifftn(fft.ifftshift(scan.data, axes), axes=axes, norm="ortho"), axes)
    brain = ksurf.Volume(simulation.brain.data.astype(np.float32), simulation.brain.affine)
    brain_mask = resample_volume(brain, scan.grid, linear=True).data > 0.5
    images /= np.median(np.linalg.norm(images, axis=0)[brain_mask])
    head = Head(images, brain_mask, scan.grid.voxel_mm, np.array(profile.snr))
    if cache_path:
        cache_path.parent.mkdir(parents=True, exist_ok=True)
        np.savez(cache_path, **vars(head))
    return head


def create_sound_scan(head: Head, rng: np.random.Generator, *, as_kspace: bool) -> ksurf.Scan:
    return head.acquire_scan(rng, as_kspace=as_kspace)


def create_undersampled_scan(head: Head, rng: np.random.Generator, *, is_slab: bool = False) -> ksurf.Scan:
    mask = create_sampling_mask(head.images.shape[1:3], rng.choice(UNDERSAMPLED_PATTERNS), rng.uniform(0.15, 0.6), rng)
    return head.acquire_scan(rng, head.select_slab(rng) if is_slab else None, mask, as_kspace=True)


def create_cropped_scan(head: Head, rng: np.random.Generator) -> ksurf.Scan:
    """Crop the head to the brain's bounding box."""
    window = tuple(slice(*head.get_brain_range(axis)) for axis in range(3))
    return head.acquire_scan(rng, head.images[(..., *window)], as_kspace=False)


def create_sound_slab(head: Head, rng: np.random.Generator) -> ksurf.Scan:
    return head.acquire_scan(rng, head.select_slab(rng), as_kspace=False)


def create_moved_scan(
    head: Head, rng: np.random.Generator, *, as_kspace: bool, is_sequential: bool, is_nod: bool = False
) -> ksurf.Scan:
    """Rotate the head by 4 to 7 degrees, or shift it by 6 mm, halfway through the scan."""
    direction = rng.uniform(0, 2 * np.pi)
    degrees, shift_mm = rng.uniform(4, 7) * rng.choice([-1, 1]), rng.uniform(-3, 3, 2)
    if not is_nod and rng.random() < 0.5:
        degrees, shift_mm = 0, 6 * np.array([np.cos(direction), np.sin(direction)])
    moved = defects.move_head(head.images, head.voxel_mm, degrees, shift_mm, (1, 2) if is_nod else (0, 1))
    order = "sequential" if is_sequential else rng.choice(defects.LINE_ORDERS[1:])
    images = defects.mix_lines(head.images, moved, int(rng.integers(2)), order, rng)
    return head.acquire_scan(rng, images, as_kspace=as_kspace)


def create_aliased_scan(head: Head, rng: np.random.Generator, *, as_kspace: bool) -> ksurf.Scan:
    """Keep every second, third or fourth line. Half of the images also have the three central lines.

    K-space never has them, because the network then often removes the replicas, which leaves no defect to flag.
    """
    axis = int(rng.integers(2))
    offsets = np.indices(head.images.shape[1:3])[axis] - head.images.shape[axis + 1] // 2
    mask = (offsets % rng.integers(2, 5) == 0) | (abs(offsets) <= rng.integers(2) * (not as_kspace))
    return head.acquire_scan(rng, head.select_slab(rng) if as_kspace else None, mask, as_kspace=as_kspace)


def create_wrapped_scan(head: Head, rng: np.random.Generator) -> ksurf.Scan:
    """Set the field of view to 70 to 90% of the brain's extent along one in-plane axis."""
    axis = int(rng.integers(2))
    start, stop = head.get_brain_range(axis)
    size = round(rng.uniform(0.7, 0.9) * (stop - start))
    images = defects.wrap_around(head.images, axis, (start + stop - size) // 2, size)
    return head.acquire_scan(rng, images, as_kspace=False)


def create_clipped_image(head: Head, rng: np.random.Generator) -> ksurf.Scan:
    scan = head.acquire_scan(rng, as_kspace=False)
    limit = np.percentile(scan.data[0][head.brain_mask], rng.uniform(50, 99))
    return replace(scan, data=np.minimum(scan.data, np.float32(limit)))


def create_clipped_kspace(head: Head, rng: np.random.Generator) -> ksurf.Scan:
    scan = head.acquire_scan(rng, as_kspace=True)
    limit = float(rng.uniform(0.1, 0.3) * np.abs(scan.data).max())
    return replace(scan, data=scan.data.real.clip(-limit, limit) + 1j * scan.data.imag.clip(-limit, limit))


def create_empty_slice_scan(head: Head, rng: np.random.Generator) -> ksurf.Scan:
    """Replace one to three adjacent slices within the brain by zeros or by noise."""
    start, stop = head.get_brain_range(2)
    first = rng.integers(start + 2, stop - 4)
    is_kept = np.ones(head.images.shape[-1], bool)
    is_kept[first : first + rng.integers(1, 4)] = False
    scan = head.acquire_scan(rng, head.images * is_kept, as_kspace=False)
    return replace(scan, data=scan.data * is_kept) if rng.random() < 0.5 else scan


def create_cut_off_scan(head: Head, rng: np.random.Generator) -> ksurf.Scan:
    """Remove 20 to 45% of the brain's extent from one of the six sides."""
    axis = int(rng.choice([0, 1, 2, 2]))
    start, stop = head.get_brain_range(axis)
    count = round(rng.uniform(0.2, 0.45) * (stop - start))
    indices = np.arange(head.images.shape[axis + 1])
    is_kept = indices >= start + count if rng.random() < 0.5 else indices < stop - count
    return head.acquire_scan(rng, head.images.compress(is_kept, axis + 1), as_kspace=False)


def create_phantom_scan(head: Head, rng: np.random.Generator) -> ksurf.Scan:
    images = defects.create_phantom((*head.images.shape[1:3], 2 * SLAB_SLICE_COUNT), head.voxel_mm, rng)
    return head.acquire_scan(rng, images, as_kspace=False)


@dataclass(frozen=True)
class Case:
    """`code` is that of the expected warning, or None for a sound scan."""

    name: str
    code: str | None
    create_scan: Callable[[Head, np.random.Generator], ksurf.Scan]
    needs_network: bool = False


CASES = (
    Case("sound image", None, partial(create_sound_scan, as_kspace=False)),
    Case("sound k-space", None, partial(create_sound_scan, as_kspace=True)),
    Case("sound undersampled k-space", None, create_undersampled_scan),
    *(
        Case(
            f"motion, {'k-space' if as_kspace else 'image'}, {'sequential' if is_sequential else 'interleaved'} lines",
            "motion",
            partial(create_moved_scan, as_kspace=as_kspace, is_sequential=is_sequential),
        )
        for as_kspace in (True, False)
        for is_sequential in (True, False)
    ),
    Case("nod, k-space", "motion", partial(create_moved_scan, as_kspace=True, is_sequential=True, is_nod=True)),
    Case("nod, image", "motion", partial(create_moved_scan, as_kspace=False, is_sequential=True, is_nod=True)),
    Case("replicas, image", "residual_aliasing", partial(create_aliased_scan, as_kspace=False)),
    Case("wrap-around", "residual_aliasing", create_wrapped_scan),
    Case("clipped image", "saturation", create_clipped_image),
    Case("clipped k-space", "saturation", create_clipped_kspace),
    Case("empty slices", "empty_slices", create_empty_slice_scan),
    Case("sound slab", None, create_sound_slab, needs_network=True),
    Case("sound undersampled slab", None, partial(create_undersampled_scan, is_slab=True), needs_network=True),
    Case("replicas, k-space", "residual_aliasing", partial(create_aliased_scan, as_kspace=True), needs_network=True),
    Case("phantom", "no_brain", create_phantom_scan, needs_network=True),
    Case("sound whole scan", None, partial(create_sound_scan, as_kspace=False), needs_network=True),
    Case("sound cropped scan", None, create_cropped_scan, needs_network=True),
    Case("brain cut off", "brain_cut_off", create_cut_off_scan, needs_network=True),
)
