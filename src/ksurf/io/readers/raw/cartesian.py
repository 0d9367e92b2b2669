"""Sorting of Cartesian acquisitions into a k-space array, with averages, partial Fourier and ACS lines."""

import math
from dataclasses import replace

import numpy as np

from ksurf.core.diagnostics import Diagnostic
from ksurf.core.errors import KsurfError
from ksurf.io.raw_array import RawArray
from ksurf.io.readers.raw.header import EncodingHeader
from ksurf.io.readers.raw.readouts import REVERSED, Readouts, count_kept_samples
from ksurf.io.readers.raw.selection import RawImage
from ksurf.io.validation import check_size

MIN_FILLED_FRACTION = 0.005
MAX_REPEAT_VALUES = 2**26
ECHO_CENTER_UNSET = Diagnostic(
    "echo_center_unset", "The file states no echo center, so the middle sample of each readout was used."
)


def sort_acquisitions(raw: RawArray, image: RawImage, slice_counters: np.ndarray) -> tuple[int, ...]:
    """Set the k-space, mask and ACS data of `raw`, and return the matrix. `slice_counters` is in spatial order."""
    rows = image.rows
    if (image.readouts.acquisition_headers["center_sample"][rows] == 0).any():
        raw.assumptions.append(ECHO_CENTER_UNSET)
    readouts = _convert_to_kspace_order(image)
    acquisition_headers = readouts.acquisition_headers
    lengths = count_kept_samples(acquisition_headers)
    stated_matrix = np.ones(3, int) if image.header.matrix is None else image.header.matrix.astype(int)
    offsets = _compute_kspace_offsets(acquisition_headers, image, stated_matrix)
    matrix = _fit_matrix(offsets[rows], lengths[rows], stated_matrix)
    starts = offsets + np.array(matrix) // 2
    if raw.fourier != "xyz":
        matrix = (*matrix[:2], len(slice_counters))
        starts[:, 2] = _find_slice_indices(acquisition_headers["slice"], slice_counters)
    shape = (int(acquisition_headers["coil_count"][rows[0]]), *matrix)
    check_size(shape)
    if lengths[rows].sum() < MIN_FILLED_FRACTION * math.prod(matrix):
        raise KsurfError(
            f"the header gives a matrix of {matrix}, of which the readouts fill less than {MIN_FILLED_FRACTION:.1%}. "
            "Export the scan again."
        )
    raw.data, mask = _average_readouts(readouts, rows, starts, shape)
    raw.repeats = _separate_repeats(readouts, rows, starts, shape)
    if image.header.has_sparse_readouts:
        mask = mask & raw.data.any(0)
    is_usable = _find_fitting_readouts(acquisition_headers, starts, shape)
    is_usable &= np.isin(acquisition_headers["slice"], slice_counters)
    calibration_rows = image.calibration_rows[is_usable[image.calibration_rows]]
    if calibration_rows.size:
        acs_kspace, acs_mask = _average_readouts(readouts, calibration_rows, starts, shape)
        if image.header.has_separate_calibration:  # another sequence, possibly with another contrast
            raw.acs_kspace = acs_kspace
        else:
            raw.data = np.where(mask, raw.data, acs_kspace)
            mask = mask | acs_mask
    raw.mask = mask
    return matrix


def _compute_kspace_offsets(acquisition_headers: np.ndarray, image: RawImage, stated_matrix: np.ndarray) -> np.ndarray:
    """Return the index of each readout's first kept sample relative to the k-space center, with shape (row, 3)."""
    offsets = [acquisition_headers["discard_pre"] - acquisition_headers["center_sample"]]
    stated_centers = {"line": image.header.center_line, "partition": image.header.center_partition}
    for (name, center), size in zip(stated_centers.items(), stated_matrix[1:], strict=True):
        counters = acquisition_headers[name]
        if not center:  # writers that do not set the center leave it at 0
            imaging_counters = counters[image.rows]
            center = size // 2 if size > 1 else (imaging_counters.min() + imaging_counters.max() + 1) // 2
        offsets.append(counters - center)
    return np.column_stack(offsets)


def _fit_matrix(offsets: np.ndarray, lengths: np.ndarray, stated_matrix: np.ndarray) -> tuple[int, ...]:
    """Return the stated matrix, enlarged to hold all readouts.

    Some writers state only the acquired lines of a partial Fourier scan. An enlarged size is rounded up to even.
    """
    lowest = offsets.min(0)
    highest = offsets.max(0)
    highest[0] = (offsets[:, 0] + lengths - 1).max()
    matrix = []
    for stated_size, low, high in zip(stated_matrix.tolist(), lowest.tolist(), highest.tolist(), strict=True):
        size = max(stated_size, -2 * low, 2 * high + 1)
        if size > stated_size > 1:
            size += size % 2
        matrix.append(size)
    return tuple(matrix)


def _find_slice_indices(counters: np.ndarray, slice_counters: np.ndarray) -> np.ndarray:
    """Return the index of each of `counters` in `slice_counters`. A counter that is absent gets an arbitrary index."""
    order = np.argsort(slice_counters)
    return order[np.searchsorted(slice_counters[order], counters).clip(max=len(slice_counters) - 1)]


def _find_fitting_readouts(acquisition_headers: np.ndarray, starts: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return a boolean mask of the non-empty readouts that lie inside an array of `shape` (coil, x, y, z)."""
    lengths = count_kept_samples(acquisition_headers)
    starts_inside = ((starts >= 0) & (starts < shape[1:])).all(1)
    ends_inside = starts[:, 0] + lengths <= shape[1]
    return starts_inside & ends_inside & (lengths > 0) & (acquisition_headers["coil_count"] == shape[0])


def _convert_to_kspace_order(image: RawImage) -> Readouts:
    """Return the readouts with `center_sample` set, and with all sample indices counted from the lowest k.

    In the file, `discard_pre` counts from the first stored sample, which in a reversed readout has the highest k.
    """
    original = image.readouts.acquisition_headers
    is_reversed = image.readouts.has_flag(REVERSED)
    is_unset = original["center_sample"] == 0
    converted = original.copy()
    converted["discard_pre"][is_reversed] = original["discard_post"][is_reversed]
    converted["discard_post"][is_reversed] = original["discard_pre"][is_reversed]
    readouts = replace(image.readouts, acquisition_headers=converted)
    reversed_rows = image.rows[(is_reversed & ~is_unset)[image.rows]]
    if reversed_rows.size and _is_center_in_storage_order(readouts, reversed_rows, image.header):
        mirrored_centers = converted["sample_count"] - 1 - converted["center_sample"]
        converted["center_sample"][is_reversed] = mirrored_centers[is_reversed]
    middle_samples = converted["discard_pre"] + count_kept_samples(converted) // 2
    converted["center_sample"][is_unset] = middle_samples[is_unset]
    return readouts


def _is_center_in_storage_order(readouts: Readouts, rows: np.ndarray, header: EncodingHeader) -> bool:
    """Return whether `center_sample` of the reversed `rows` counts from the first stored sample.

    Some writers count it after reversal. The interpretation that fits the matrix is taken or, if both or neither
    do, the one nearer to the echo's peak.
    """
    first = readouts.acquisition_headers[rows[0]]
    start = first["discard_pre"]
    stop = first["sample_count"] - first["discard_post"]
    centers = np.array([first["sample_count"] - 1 - first["center_sample"], first["center_sample"]])
    size = stop - start if header.matrix is None else int(header.matrix[0])
    fits_matrix = (centers - start <= size // 2) & (stop - centers <= size - size // 2)
    if fits_matrix[0] != fits_matrix[1] or centers[0] == centers[1]:
        return bool(fits_matrix[0])
    has_same_length = readouts.acquisition_headers["sample_count"][rows] == first["sample_count"]
    envelope = np.abs(readouts.stack_samples(rows[has_same_length])).max((0, 1))[::-1]
    peak = start + envelope[start:stop].argmax()
    return bool(abs(centers[0] - peak) <= abs(centers[1] - peak))


def _separate_repeats(
    readouts: Readouts, rows: np.ndarray, starts: np.ndarray, shape: tuple[int, ...]
) -> list[np.ndarray] | None:
    """Return the k-space of each average and repetition, if there are several and they fit `MAX_REPEAT_VALUES`."""
    counters = np.column_stack([readouts.acquisition_headers[name][rows] for name in ("repetition", "average")])
    unique_counters, labels = np.unique(counters, axis=0, return_inverse=True)
    repeat_count = len(unique_counters)
    if repeat_count == 1 or repeat_count * math.prod(shape) > MAX_REPEAT_VALUES:
        return None
    return [_average_readouts(readouts, rows[labels == label], starts, shape)[0] for label in range(repeat_count)]


def _average_readouts(
    readouts: Readouts, rows: np.ndarray, starts: np.ndarray, shape: tuple[int, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """Return k-space of `shape` (coil, x, y, z), each sample averaged by its own count, and the mask (1, x, y, z).

    `starts` has shape (row, 3), and holds the array index of each readout's first kept sample.
    """
    from scipy import sparse

    coil_count, x_size, y_size, z_size = shape
    totals = np.zeros((y_size * z_size, coil_count, x_size), np.complex64)
    counts = np.zeros((y_size * z_size, 1, x_size), np.float32)
    size_columns = [
        readouts.acquisition_headers[name][rows] for name in ("sample_count", "discard_pre", "discard_post")
    ]
    layouts = np.column_stack([*size_columns, starts[rows, 0]])
    for layout in np.unique(layouts, axis=0):
        sample_count, discard_pre, discard_post, x_start = layout
        group_rows = rows[(layouts == layout).all(1)]
        samples = readouts.stack_samples(group_rows)
        has_signal = samples.any((1, 2))  # some writers store zeros for the lines that partial Fourier omits
        if not has_signal.any():
            continue
        group_rows = group_rows[has_signal]
        samples = samples[has_signal]
        is_reversed = readouts.has_flag(REVERSED)[group_rows]
        samples[is_reversed] = samples[is_reversed, :, ::-1]
        samples = samples[..., discard_pre : sample_count - discard_post]
        flat_lines = starts[group_rows, 1] * z_size + starts[group_rows, 2]
        lines, line_indices, average_counts = np.unique(flat_lines, return_inverse=True, return_counts=True)
        row_count = len(group_rows)
        summation = sparse.csr_array((np.ones(row_count, np.float32), (line_indices, np.arange(row_count))))
        window = slice(x_start, x_start + samples.shape[2])
        totals[lines, :, window] += (summation @ samples.reshape(row_count, -1)).reshape(len(lines), coil_count, -1)
        counts[lines, :, window] += average_counts[:, None, None]
    totals /= counts.clip(1)
    kspace = totals.reshape(y_size, z_size, coil_count, x_size).transpose(2, 3, 0, 1)
    mask = (counts > 0).reshape(y_size, z_size, 1, x_size).transpose(2, 3, 0, 1)
    return kspace, mask
