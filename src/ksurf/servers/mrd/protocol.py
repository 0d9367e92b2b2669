"""The messages of the ISMRMRD streaming protocol, read within limits.

The `ismrmrd` package defines the records. Its own deserializer has no limits, and rejects the NUL-terminated header
that the common clients send.
"""

import ctypes
import math
import struct
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import BinaryIO

import ismrmrd
import numpy as np
from ismrmrd.image import get_dtype_from_data_type
from ismrmrd.serialization import ISMRMRDMessageID as MessageId

from ksurf.core.errors import KsurfError
from ksurf.io.validation import MAX_BYTES, MAX_FILES, MAX_GIB, MAX_READOUTS

QUERY_ID = 6  # Gadgetron's, like the next
RESPONSE_ID = 7
CONFIG_NAME_BYTES = 1024
MAX_TEXT_BYTES = 2**24
QUERY_RESPONSE = b"ksurf"
COMPRESSION_FLAGS = range(53, 57)


@dataclass(eq=False)
class Stream:
    """What a client sent. `acquisition_headers` holds the packed headers of the readouts, in their order."""

    xml_header: bytes = b""
    acquisition_headers: bytearray = field(default_factory=bytearray)
    samples: list[np.ndarray] = field(default_factory=list)
    trajectories: list[np.ndarray] = field(default_factory=list)
    images: list[tuple[ismrmrd.ImageHeader, np.ndarray]] = field(default_factory=list)  # (channel, z, y, x)


class StreamReader:
    """Reads one client's messages. `write` sends the responses to its queries."""

    def __init__(self, file: BinaryIO, write: Callable[[bytes], object]) -> None:
        self.file = file
        self.write = write
        self.byte_count = 0
        self.stream = Stream()

    def read_until_close(self) -> Stream:
        handlers: dict[int, Callable[[], object]] = {
            MessageId.CONFIG_FILE: lambda: self._read_bytes(CONFIG_NAME_BYTES),
            MessageId.CONFIG_TEXT: self._read_text,
            MessageId.TEXT: self._read_text,
            MessageId.HEADER: self._read_header,
            MessageId.ACQUISITION: self._read_acquisition,
            MessageId.IMAGE: self._read_image,
            MessageId.WAVEFORM: self._read_waveform,
            QUERY_ID: self._answer_query,
        }
        while (message_id := self._read_integer("<H")) != MessageId.CLOSE:
            if message_id not in handlers:
                raise KsurfError(f"the message ID {message_id} is unknown. Send the ISMRMRD streaming protocol.")
            handlers[message_id]()
        return self.stream

    def _read_bytes(self, count: int) -> bytes:
        self.byte_count += count
        if self.byte_count > MAX_BYTES:
            raise KsurfError(f"the stream is over the limit of {MAX_GIB} GiB. Send one scan, or fewer repetitions.")
        content = self.file.read(count)
        if len(content) < count:
            raise KsurfError("the stream ended before its close message. Send it again.")
        return content

    def _read_integer(self, struct_format: str) -> int:
        return struct.unpack(struct_format, self._read_bytes(struct.calcsize(struct_format)))[0]

    def _read_text(self, length_format: str = "<I") -> bytes:
        length = self._read_integer(length_format)
        if length > MAX_TEXT_BYTES:
            raise KsurfError(f"a text of {length:,} bytes is over the limit of {MAX_TEXT_BYTES:,}. Check the client.")
        return self._read_bytes(length).rstrip(b"\0")

    def _read_record[Record: ctypes.Structure](self, record_type: type[Record]) -> Record:
        return record_type.from_buffer_copy(self._read_bytes(ctypes.sizeof(record_type)))

    def _read_array(self, dtype: np.dtype | str, *shape: int) -> np.ndarray:
        return np.frombuffer(self._read_bytes(math.prod(shape) * np.dtype(dtype).itemsize), dtype).reshape(shape)

    def _read_header(self) -> None:
        if self.stream.xml_header:  # the readouts of two scans, perhaps of two patients, would be merged
            raise KsurfError("the stream has a second header. Send each scan in a connection of its own.")
        self.stream.xml_header = self._read_text()

    def _read_acquisition(self) -> None:
        stream = self.stream
        header = self._read_record(ismrmrd.AcquisitionHeader)
        if any(map(header.is_flag_set, COMPRESSION_FLAGS)):
            raise KsurfError("the readouts are compressed, which ksurf does not decode. Send them uncompressed.")
        if len(stream.samples) == MAX_READOUTS:
            raise KsurfError(f"the stream has over {MAX_READOUTS:,} readouts. Send one scan, or fewer repetitions.")
        stream.acquisition_headers += bytes(header)
        stream.trajectories.append(self._read_array("<f4", header.number_of_samples * header.trajectory_dimensions))
        stream.samples.append(self._read_array("<f4", 2 * header.number_of_samples * header.active_channels))

    def _read_image(self) -> None:
        header = self._read_record(ismrmrd.ImageHeader)
        self._read_text("<Q")
        if not ismrmrd.DATATYPE_USHORT <= header.data_type <= ismrmrd.DATATYPE_CXDOUBLE:
            raise KsurfError(f"an image has the unknown data type {header.data_type}. Check the client.")
        if len(self.stream.images) == MAX_FILES:
            raise KsurfError(f"the stream has over {MAX_FILES:,} images. Send one scan.")
        dtype = get_dtype_from_data_type(header.data_type)
        self.stream.images.append((header, self._read_array(dtype, header.channels, *header.matrix_size[::-1])))

    def _read_waveform(self) -> None:
        header = self._read_record(ismrmrd.WaveformHeader)
        self._read_array("<u4", header.channels, header.number_of_samples)

    def _answer_query(self) -> None:
        _, correlation_id = self._read_integer("<Q"), self._read_integer("<Q")
        self._read_text("<Q")
        self.write(struct.pack("<HQQ", RESPONSE_ID, correlation_id, len(QUERY_RESPONSE)) + QUERY_RESPONSE)


def encode_text(text: str) -> bytes:
    content = text.encode(errors="replace") + b"\0"
    return struct.pack("<HI", MessageId.TEXT, len(content)) + content


def encode_image(image: ismrmrd.Image) -> bytes:
    return struct.pack("<H", MessageId.IMAGE) + image.to_bytes()


def encode_close() -> bytes:
    return struct.pack("<H", MessageId.CLOSE)
