"""Reader of ISMRMRD (MRD version 1) files, in HDF5.

The `ismrmrd` package reads one readout at a time and rejects headers that real scanners write, so the acquisition
table is read in bulk with h5py.
"""

from pathlib import Path
from typing import Any

import h5py
import numpy as np

from ksurf.core.errors import KsurfError, wrap_parser_errors
from ksurf.io.containers import open_hdf5, read_dataset
from ksurf.io.raw_array import RawArray
from ksurf.io.read_options import ReadOptions
from ksurf.io.readers.raw.header import parse_encodings
from ksurf.io.readers.raw.image import read_image
from ksurf.io.readers.raw.marge_dialects import convert_marge_counters, has_marge_counters
from ksurf.io.readers.raw.readouts import ACQUISITION_HEADER_DTYPE, IMAGE_COUNTERS, VECTOR_FIELDS, Readouts
from ksurf.io.readers.raw.selection import RawDataset
from ksurf.io.validation import check_readouts

FORMAT = "ISMRMRD"
# The name in the file, by the name in `ACQUISITION_HEADER_DTYPE`.
HEADER_FIELD_NAMES = {
    "sample_count": "number_of_samples",
    "coil_count": "active_channels",
    "encoding": "encoding_space_ref",
    **{name: name for name in ("flags", "center_sample", "discard_pre", "discard_post", *VECTOR_FIELDS)},
}
COUNTER_FIELD_NAMES = {
    "line": "kspace_encode_step_1",
    "partition": "kspace_encode_step_2",
    **{name: name for name in ("slice", *IMAGE_COUNTERS)},
}


def read_ismrmrd(path: Path, options: ReadOptions) -> RawArray:
    with open_hdf5(path) as file:
        with wrap_parser_errors(FORMAT):
            groups = [
                group
                for group in file.values()
                if isinstance(group, h5py.Group) and "xml" in group and isinstance(group.get("data"), h5py.Dataset)
            ]
            readout_count = sum(len(group["data"]) for group in groups)
        if not groups:
            raise KsurfError(
                "the file holds no readouts, possibly only images. Give the raw data, or the images as DICOM."
            )
        check_readouts(readout_count, path.stat().st_size)
        contents = [(read_named_dataset(group, "xml").flat[0], read_named_dataset(group, "data")) for group in groups]
    return read_image([build_dataset(xml_header, records) for xml_header, records in contents], options)


def read_named_dataset(group: h5py.Group, name: str) -> np.ndarray:
    """Return the values of the HDF5 dataset `name`. Raises `KsurfError` if that entry is absent or no array."""
    with wrap_parser_errors("HDF5"):
        entry = group[name]
        is_array = isinstance(entry, h5py.Dataset) and entry.shape is not None and entry.dtype.itemsize > 0
    if not is_array:
        raise KsurfError(f"the HDF5 entry {name!r} is not an array. Export the scan again.")
    return read_dataset(entry)


def build_dataset(xml_header: bytes, records: Any) -> RawDataset:
    """Convert `records`, which has the columns "head", "data" and "traj" of the file's table."""
    with wrap_parser_errors(FORMAT):  # NumPy rejects records that lack a field or have another type
        counters = records["head"]["idx"]
        acquisition_headers = np.zeros(len(counters), ACQUISITION_HEADER_DTYPE)
        for name, file_name in HEADER_FIELD_NAMES.items():
            acquisition_headers[name] = records["head"][file_name]
        for name, file_name in COUNTER_FIELD_NAMES.items():
            acquisition_headers[name] = counters[file_name]
        if "average" in (counters.dtype.names or ()):
            acquisition_headers["average"] = counters["average"]
        samples = [values.astype(np.float32, copy=False).view(np.complex64) for values in records["data"]]
        trajectories = list(records["traj"])
    readouts = Readouts(acquisition_headers, samples, trajectories)
    headers = parse_encodings(xml_header)
    if not headers and has_marge_counters(acquisition_headers[readouts.find_imaging()]):
        return convert_marge_counters(readouts)
    return RawDataset(FORMAT, readouts, headers)
