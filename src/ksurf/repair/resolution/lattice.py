"""Detection of the lattice from which an image was interpolated, by its cyclostationarity.

Interpolation from planes with the reciprocal vector f replicates the spectrum at multiples of f. The coefficients at
f / 2 + q and f / 2 - q are then complex conjugates up to a gain and a constant phase, whatever the kernel. Their
coherence tests a candidate f, and the constant phase gives the position of the planes. Candidates are the lines in the
spectrum of the squared analytic signal, which is complex, so that f is not aliased at 0.5.

Frequencies are in cycles per voxel of the image.
"""

from dataclasses import dataclass

import numpy as np
from numpy import fft

from ksurf.core.geometry import get_other_axes
from ksurf.repair.resolution.separable import compute_dtft
from ksurf.repair.resolution.texture import MAX_ANALYZED_VOXEL_MM, Texture

MIN_UPSAMPLING_FACTOR = 1.15
MAX_SOURCE_SPACING_MM = 12.0
MAX_TILT_DEGREES = 32  # between a source axis and the nearest image axis
MAX_AXIS_COSINE = 0.15  # between two source axes; an affine registration shears them slightly
MAX_DIFFERENCE = 4.0  # in units of the texture; without clipping, two parallel edges would be coherent

# The search for candidates.
WHITENING_FLOOR = 1e-3  # of the maximum power; limits the amplification of rounding noise
MIN_PEAK_RATIO = 30  # of a line's power to the mean power at the same frequency along the image axis
MAX_CANDIDATES = 6  # for each image axis
MAX_HARMONIC = 3

# The coherence test.
BAND_FRACTION = 0.1  # of |f|: the half-width of the band around f / 2
MIN_BAND_HALF_WIDTH = 0.02
MAX_TRANSVERSE_FREQUENCY = 0.2
COHERENCE_THRESHOLDS = (0.65, 0.8)  # before each refinement of f
REFINEMENT_BINS = np.linspace(-0.6, 0.6, 601)


@dataclass(frozen=True, eq=False)
class LatticeAxis:
    """A family of source planes: the image index x has the source index `phase + frequency @ (x - Texture.center)`."""

    frequency: np.ndarray
    phase: float


def detect_lattice(texture: Texture) -> dict[int, LatticeAxis]:
    """Return the upsampled source axes, each under the index of the nearest image axis."""
    signals = {
        axis: differences.clip(-MAX_DIFFERENCE, MAX_DIFFERENCE) * texture.window
        for axis, differences in texture.differences.items()
    }
    voxel_mm = texture.voxel_mm
    candidates = [(peak, axis) for axis, signal in signals.items() for peak in _find_candidates(signal, axis, voxel_mm)]
    # Harmonics and sums of reciprocal vectors are coherent too, so the shortest vectors are tested first.
    candidates.sort(key=lambda candidate: float(np.linalg.norm(candidate[0] / voxel_mm)))
    lattice: dict[int, LatticeAxis] = {}
    for frequency, axis in candidates:
        cosines = [_compute_cosine(frequency / voxel_mm, other.frequency / voxel_mm) for other in lattice.values()]
        if axis in lattice or max(cosines, default=0) > MAX_AXIS_COSINE:
            continue
        if (lattice_axis := _verify_candidate(signals[axis], frequency)) is not None:
            lattice[axis] = _find_fundamental(signals[axis], lattice_axis, voxel_mm)
    return lattice


def _compute_cosine(first: np.ndarray, second: np.ndarray) -> float:
    return float(abs(first @ second) / (np.linalg.norm(first) * np.linalg.norm(second)))


def _get_max_spacing_mm(voxel_mm: np.ndarray) -> float:
    """Return the coarsest spacing searched: in a stack of thick slices, the slice spacing."""
    return float(voxel_mm.max()) if voxel_mm.max() > MAX_ANALYZED_VOXEL_MM else MAX_SOURCE_SPACING_MM


def _find_candidates(signal: np.ndarray, axis: int, voxel_mm: np.ndarray) -> list[np.ndarray]:
    """Return the frequencies of the strongest spectral lines within `MAX_TILT_DEGREES` of `axis`."""
    spectrum = fft.fftn(np.square(_compute_analytic_signal(signal, axis)))
    power = np.square(np.abs(spectrum))
    shape = np.array(power.shape)
    is_significant = power > MIN_PEAK_RATIO * power.mean(get_other_axes(axis), keepdims=True)
    indices = np.transpose(np.unravel_index(np.flatnonzero(is_significant), power.shape))
    frequencies = indices / shape
    frequencies -= (frequencies >= 0.5) & (np.arange(3) != axis)
    lengths_per_mm = np.linalg.norm(frequencies / voxel_mm, axis=1)
    min_cosine = np.cos(np.radians(MAX_TILT_DEGREES))
    is_candidate = lengths_per_mm >= 1 / _get_max_spacing_mm(voxel_mm)
    is_candidate &= np.linalg.norm(frequencies, axis=1) <= 1 / MIN_UPSAMPLING_FACTOR
    is_candidate &= frequencies[:, axis] / voxel_mm[axis] >= min_cosine * lengths_per_mm
    strengths = power[tuple(indices.T)]
    for step in np.ndindex(3, 3, 3):
        is_candidate &= strengths >= power[tuple(((indices + step - 1) % shape).T)]
    strongest = np.flatnonzero(is_candidate)[np.argsort(-strengths[is_candidate])[:MAX_CANDIDATES]]
    return [frequencies[row] + _interpolate_peak(power, indices[row]) / shape for row in strongest]


def _compute_analytic_signal(signal: np.ndarray, axis: int) -> np.ndarray:
    """Keep the positive frequencies along `axis`, and whiten them."""
    spectrum = fft.rfft(signal, axis=axis)
    power = np.square(np.abs(spectrum)).mean(get_other_axes(axis), keepdims=True)
    spectrum /= np.sqrt(power + WHITENING_FLOOR * power.max() + np.finfo(np.float32).tiny)
    return fft.ifft(spectrum, signal.shape[axis], axis=axis)


def _interpolate_peak(power: np.ndarray, index: np.ndarray) -> np.ndarray:
    """Return the offset in bins of the local maximum at `index`, from a parabola through the logarithms."""
    neighbors = [(index + sign * np.eye(3, dtype=int)) % power.shape for sign in (-1, 1)]
    ratios = [power[tuple(indices.T)] / power[tuple(index)] for indices in neighbors]
    below, above = (np.log(ratio + 1e-12) for ratio in ratios)
    return (below - above) / (2 * np.minimum(below + above, -1e-6))


def _find_fundamental(signal: np.ndarray, lattice_axis: LatticeAxis, voxel_mm: np.ndarray) -> LatticeAxis:
    """Return the lowest coherent subharmonic, whose own spectral line can be too weak to be a candidate."""
    frequency_per_mm = np.linalg.norm(lattice_axis.frequency / voxel_mm)
    for divisor in range(min(int(_get_max_spacing_mm(voxel_mm) * frequency_per_mm), MAX_HARMONIC), 1, -1):
        fundamental = _verify_candidate(signal, lattice_axis.frequency / divisor)
        if fundamental is not None:
            return fundamental
    return lattice_axis


def _verify_candidate(signal: np.ndarray, frequency: np.ndarray) -> LatticeAxis | None:
    """Refine `frequency` and measure its phase. Return None unless the band around half of it is coherent."""
    for min_coherence in COHERENCE_THRESHOLDS:
        band = _extract_band(signal, frequency)
        products = band * np.flip(band)
        total = complex(products.sum())
        if abs(total) <= min_coherence * np.abs(products).sum():
            return None
        frequency = frequency + _estimate_frequency_error(band) / signal.shape
    return LatticeAxis(frequency, float(np.angle(total) / (2 * np.pi)))


def _extract_band(signal: np.ndarray, frequency: np.ndarray) -> np.ndarray:
    """Return the spectrum at `frequency` / 2 + q, for q in a slab perpendicular to `frequency`, in steps of one bin."""
    length = float(np.linalg.norm(frequency))
    half_width = max(BAND_FRACTION * length, MIN_BAND_HALF_WIDTH)
    cosines = np.abs(frequency) / length
    extents = np.full(3, MAX_TRANSVERSE_FREQUENCY)
    extents[cosines.argmax()] = (half_width + MAX_TRANSVERSE_FREQUENCY * np.sort(cosines)[:2].sum()) / cosines.max()
    extent_bins = np.ceil(extents * signal.shape)
    max_bin_counts = (np.array(signal.shape) - 1) // 2
    bin_counts = np.minimum(extent_bins, max_bin_counts)
    offsets = [np.arange(-count, count + 1) / size for count, size in zip(bin_counts, signal.shape, strict=True)]
    band = compute_dtft(signal, [half + offset for half, offset in zip(frequency / 2, offsets, strict=True)])
    distance = sum(component * offset for component, offset in zip(frequency / length, np.ix_(*offsets), strict=True))
    relative_distance = np.abs(distance) / half_width
    angles = np.pi / 2 * np.minimum(1, relative_distance)
    return band * np.cos(angles)


def _estimate_frequency_error(band: np.ndarray) -> np.ndarray:
    """Return the peak frequency, in bins, of the squared complex envelope of `band`."""
    squared_envelope = np.square(fft.fftshift(fft.ifftn(fft.ifftshift(np.pad(band, 2)))))
    errors = []
    for axis, size in enumerate(squared_envelope.shape):
        profile = squared_envelope.sum(get_other_axes(axis))
        positions = np.arange(size) - size // 2
        exponents = -2j * np.pi * np.outer(REFINEMENT_BINS, positions) / size
        response = np.exp(exponents) @ profile
        errors.append(REFINEMENT_BINS[np.abs(response).argmax()] if band.shape[axis] > 1 else 0.0)
    return np.array(errors)
