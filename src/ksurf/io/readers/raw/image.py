"""The pipeline from the data sets of a raw file to the k-space and geometry of one image."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ksurf.core.errors import KsurfError
from ksurf.io.body_part import check_body_part
from ksurf.io.raw_array import RawArray
from ksurf.io.read_options import ReadOptions
from ksurf.io.readers.raw import marge_dialects
from ksurf.io.readers.raw.cartesian import sort_acquisitions
from ksurf.io.readers.raw.non_cartesian import collect_acquisitions, resolve_encoded_space
from ksurf.io.readers.raw.orientation import check_slice_positions, set_geometry, sort_slices
from ksurf.io.readers.raw.readouts import REVERSED, VECTOR_FIELDS, count_kept_samples
from ksurf.io.readers.raw.selection import RawDataset, RawImage, select_image
from ksurf.scans.scan import SPATIAL_AXES


def read_image(datasets: Sequence[RawDataset], options: ReadOptions) -> RawArray:
    """Return the selected image's k-space (coil, readout, phase, slice or partition), with averages merged."""
    image = select_image(datasets, options.select)
    check_body_part(image.header.body_part, options)
    _check_readouts(image)
    _check_not_epi(image)
    if image.header.is_cartesian and image.header.axes_orientation:
        image = marge_dialects.correct_converter_header(image, options)
    image = _clear_partition_index_from_slice(image)
    fourier = "xyz" if _is_3d(image) else "xy"
    raw = RawArray(
        format=image.format,
        data=np.empty(0),
        axes=("coil", *SPATIAL_AXES),
        fourier=fourier,
        noise=image.readouts.get_noise_samples(),
        assumptions=list(image.assumptions),
        selection=image.selection,
        identity=image.header.identity,
        contrast_evidence=image.header.contrast_evidence,
    )
    if not image.header.is_cartesian:
        image = replace(image, header=resolve_encoded_space(image, raw.assumptions))
    raw.fov_fractions = image.header.compute_fov_fractions(len(fourier))
    acquisition_headers = image.get_acquisition_headers()
    if fourier == "xy":
        check_slice_positions(acquisition_headers, image.header.excited_thickness_mm)
    slice_counters, centers = sort_slices(acquisition_headers)
    if image.header.is_cartesian:
        matrix = sort_acquisitions(raw, image, slice_counters)
    else:
        matrix = collect_acquisitions(raw, image, slice_counters)
    set_geometry(raw, acquisition_headers[0], centers, matrix, image.header)
    if image.format in (marge_dialects.RARE_FORMAT, marge_dialects.GRE_FORMAT):
        marge_dialects.pad_partial_fourier(raw)
    return raw


def _check_readouts(image: RawImage) -> None:
    acquisition_headers = image.get_acquisition_headers()
    if (count_kept_samples(acquisition_headers) <= 0).any():
        raise KsurfError("discard_pre and discard_post of a readout cover all of its samples. Export the scan again.")
    geometry = [*(acquisition_headers[name] for name in VECTOR_FIELDS), image.header.fov_mm, image.header.recon_fov_mm]
    if not all(np.isfinite(values).all() for values in geometry if values is not None):
        raise KsurfError("a position, a direction vector or the field of view is not finite. Export the scan again.")


def _check_not_epi(image: RawImage) -> None:
    """Reject echo-planar imaging, which converters often label as Cartesian.

    Polarity may differ between contrasts, as in a bipolar multi-echo scan, and between slices or averages.
    """
    acquisition_headers = image.get_acquisition_headers()
    is_reversed = image.readouts.has_flag(REVERSED)[image.rows]
    slices = acquisition_headers["slice"]
    # One value for each combination of average and slice.
    plane_ids = acquisition_headers["average"] * (slices.max() + 1) + slices
    has_both_polarities = np.isin(plane_ids[is_reversed], plane_ids[~is_reversed]).any()
    if image.header.is_epi or (has_both_polarities and image.header.is_cartesian):
        evidence = "mixes forward and reversed readouts, as EPI does" if has_both_polarities else "is labeled as EPI"
        raise KsurfError(f"the scan {evidence}, and ksurf does no EPI phase correction. Give the scanner's image.")


def _clear_partition_index_from_slice(image: RawImage) -> RawImage:
    """Reset the `slice` counter of a single slab, to which some converters copy the partition index."""
    acquisition_headers = image.get_acquisition_headers()
    partitions = acquisition_headers["partition"]
    is_copy = np.ptp(partitions) > 0 and np.ptp(acquisition_headers["slice"] - partitions) == 0
    if not is_copy or np.ptp(acquisition_headers["position"], axis=0).any():
        return image
    cleared = image.readouts.acquisition_headers.copy()
    cleared["slice"] = 0
    return replace(image, readouts=replace(image.readouts, acquisition_headers=cleared))


def _is_3d(image: RawImage) -> bool:
    """Return whether the third axis is Fourier encoded. Raises `KsurfError` for a multi-slab scan."""
    acquisition_headers = image.get_acquisition_headers()
    has_slices = bool(np.ptp(acquisition_headers["slice"]))
    if not np.ptp(acquisition_headers["partition"]):
        matrix = image.header.matrix
        return matrix is not None and matrix[2] > 1 and not has_slices
    if has_slices:
        raise KsurfError(
            "the scan has several 3D slabs, which ksurf does not join. Give one slab, or the scanner's image."
        )
    return True
