"""The scans of a stream: its readouts, sorted as those of a file are, or else its images."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import ismrmrd
import numpy as np

from ksurf.core.errors import KsurfError, SelectionRequiredError
from ksurf.io.body_part import check_body_part
from ksurf.io.raw_array import RawArray
from ksurf.io.read_options import ReadOptions
from ksurf.io.readers.raw.header import EncodingHeader, parse_encodings
from ksurf.io.readers.raw.image import read_image
from ksurf.io.readers.raw.ismrmrd import FORMAT, build_dataset
from ksurf.io.readers.raw.orientation import set_geometry, sort_slices
from ksurf.io.readers.raw.readouts import ACQUISITION_HEADER_DTYPE, VECTOR_FIELDS
from ksurf.io.scan_builder import build_scan
from ksurf.scans.scan import SPATIAL_AXES, Scan
from ksurf.servers.mrd.protocol import Stream

SERIES_FIELDS = ("image_series_index", "contrast", "phase", "set", "repetition", "average")
NON_MAGNITUDE_TYPES = (ismrmrd.IMTYPE_PHASE, ismrmrd.IMTYPE_REAL, ismrmrd.IMTYPE_IMAG)

type Image = tuple[ismrmrd.ImageHeader, np.ndarray]


def iterate_scans(stream: Stream, options: ReadOptions) -> Iterator[Scan]:
    """Yield each contrast, set and repetition, unless `options` selects one."""
    for raw in _sort_readouts(stream, options) if stream.samples else _stack_images(stream, options):
        yield build_scan(raw, options)


def _sort_readouts(stream: Stream, options: ReadOptions) -> Iterator[RawArray]:
    if not stream.xml_header:
        raise KsurfError("the stream has readouts but no header. Send the XML header first.")
    headers = np.frombuffer(stream.acquisition_headers, ismrmrd.hdf5.acquisition_header_dtype)
    datasets = [
        build_dataset(stream.xml_header, {"head": headers, "data": stream.samples, "traj": stream.trajectories})
    ]
    try:
        yield read_image(datasets, options)
    except SelectionRequiredError as error:
        if options.select is not None:
            raise
        for name in error.choices:
            yield read_image(datasets, replace(options, select=name))


def _stack_images(stream: Stream, options: ReadOptions) -> Iterator[RawArray]:
    encodings = parse_encodings(stream.xml_header) if stream.xml_header else {}
    encoding = next(iter(encodings.values()), EncodingHeader())
    check_body_part(encoding.body_part, options)
    series = defaultdict(list)
    for header, data in stream.images:
        if header.image_type not in NON_MAGNITUDE_TYPES:
            series[tuple(getattr(header, name) for name in SERIES_FIELDS)].append((header, data))
    if stream.images and not series:
        raise KsurfError("the stream has no magnitude or complex images. Send those, or the readouts.")
    return (_stack_series(images, encoding) for images in series.values())


def _stack_series(images: Sequence[Image], encoding: EncodingHeader) -> RawArray:
    """Stack 2D images by their positions. An image's position is the center of its field of view."""
    first_header, first_data = images[0]
    is_3d = first_data.shape[1] > 1
    if any(data.shape != first_data.shape for _, data in images) or (is_3d and len(images) > 1) or not first_data.size:
        raise KsurfError("the images of a series differ in size, are empty, or are several 3D slabs. Send one stack.")
    table = np.zeros(len(images), ACQUISITION_HEADER_DTYPE)
    for name in VECTOR_FIELDS:
        table[name] = [getattr(header, name)[:] for header, _ in images]
    table["slice"] = np.argsort(np.argsort([header.slice for header, _ in images], kind="stable"))
    fov_mm = np.array(first_header.field_of_view[:])
    if not all(np.isfinite(values).all() for values in (fov_mm, *(table[name] for name in VECTOR_FIELDS))):
        raise KsurfError("a position, a direction vector or the field of view is not finite. Check the client.")
    counters, centers = sort_slices(table)
    rows = np.argsort(table["slice"])[counters]
    data = np.concatenate([images[row][1] for row in rows], axis=1).transpose(0, 3, 2, 1)
    raw = RawArray(FORMAT, data, ("coil", *SPATIAL_AXES), "xyz" if is_3d else "xy")
    # The vendor's sign convention is that of k-space, so only its presence is passed on.
    geometry = EncodingHeader(
        fov_mm=fov_mm, vendor="stated" * bool(encoding.vendor), patient_position=encoding.patient_position
    )
    set_geometry(raw, np.asarray(table[0]), centers, data.shape[1:], geometry)
    if raw.affine is not None:  # `set_geometry` puts the position at the index N // 2
        is_even = (np.array(data.shape[1:]) % 2 == 0) & (True, True, is_3d)
        raw.affine[:3, 3] += raw.affine[:3, :3] @ (is_even / 2)
    return replace(raw, fourier="", contrast_evidence=encoding.contrast_evidence)
