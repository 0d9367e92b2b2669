"""The latency of the MRD server and the DICOM node, against a warm library call, and the node under load."""

import argparse
import socket
import statistics
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import psutil
import pydicom
from pynetdicom import AE, evt

import ksurf
from benchmarks.inputs import SWOOP_SHAPE, SWOOP_VOXEL_MM, create_image, create_kspace
from benchmarks.tables import print_header, print_row
from benchmarks.timing import time_call
from ksurf.core.services import LOOPBACK_HOST
from ksurf.io.writers.ismrmrd import write_ismrmrd
from ksurf.servers.dicom.connection import Destination, disable_packet_delay
from ksurf.servers.dicom.sending import store_files
from ksurf.servers.mrd.protocol import MessageId
from tests.servers.streams import encode_file
from tests.writers import create_dicom_slices, save_slices

REPEAT_COUNT = 3
QUIET_SECONDS = 1.0
SENDER_COUNT = 5
LOAD_SLICE_COUNT = 8
IDLE_TIMEOUT_SECONDS = 60


@contextmanager
def start_server(*arguments: object) -> Iterator[tuple[int, psutil.Process]]:
    command = [sys.executable, "-m", "ksurf", "serve", *map(str, arguments), "--port", "0"]
    with psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        try:
            yield int(process.stdout.readline().rpartition(":")[2]), process
        finally:
            process.terminate()


@contextmanager
def start_node(spool: Path) -> Iterator[tuple[Destination, psutil.Process, list[tuple[float, str]]]]:
    """Yield the node, its process, and the time and the UID of each instance that it has forwarded."""
    arrivals = []
    entity = AE("PACS")
    entity.add_supported_context(pydicom.uid.MRImageStorage)
    handlers = [
        (
            evt.EVT_C_STORE,
            lambda event: arrivals.append((time.perf_counter(), event.request.AffectedSOPInstanceUID)) or 0,
        ),
        (evt.EVT_CONN_OPEN, disable_packet_delay),
    ]
    pacs = entity.start_server((LOOPBACK_HOST, 0), block=False, evt_handlers=handlers)
    options = ("--forward", f"PACS@{LOOPBACK_HOST}:{pacs.server_address[1]}", "--quiet-period", QUIET_SECONDS)
    try:
        with start_server("dicom", "-o", spool, *options) as (port, process):
            yield Destination("KSURF", LOOPBACK_HOST, port), process, arrivals
    finally:
        entity.shutdown()


def wait_for_instances(arrivals: Sequence[object], count: int) -> None:
    """Return once `count` instances have arrived, or none has for a minute."""
    previous_count, deadline = -1, 0.0
    while len(arrivals) < count and (len(arrivals) > previous_count or time.monotonic() < deadline):
        if len(arrivals) > previous_count:
            previous_count, deadline = len(arrivals), time.monotonic() + IDLE_TIMEOUT_SECONDS
        time.sleep(0.1)


def send_series(directory: Path, node: Destination) -> None:
    list(store_files(sorted(directory.glob("IM*")), node, "SCANNER"))


def write_series(image: ksurf.Volume, number: int, directory: Path) -> Path:
    return save_slices(create_dicom_slices(image, number), directory / f"series-{number}")


def print_latency(name: str, seconds: Sequence[float], path: Path) -> None:
    model = ksurf.load_model()
    library_seconds = [time_call(lambda: ksurf.enhance(path, model=model)) for _ in range(REPEAT_COUNT + 1)][1:]
    server, library = statistics.median(seconds), statistics.median(library_seconds)
    print_row(name, server, library, server / library)


def print_mrd_latency(image: ksurf.Volume, path: Path) -> None:
    write_ismrmrd(create_kspace(image, 1, sampling_fraction=0.3), path)
    stream = encode_file(path)
    seconds = []
    with start_server("mrd") as (port, _):
        for _ in range(REPEAT_COUNT):
            with socket.create_connection((LOOPBACK_HOST, port)) as connection, connection.makefile("rb") as file:
                connection.sendall(stream)
                start = time.perf_counter()
                while file.read(2) == struct.pack("<H", MessageId.TEXT):
                    file.read(*struct.unpack("<I", file.read(4)))
                seconds.append(time.perf_counter() - start)
                if len(file.read()) < image.data.nbytes:
                    raise SystemExit("the MRD server returned no image")
    print_latency("MRD, from the last readout", seconds, path)


def print_node_latency(image: ksurf.Volume, directory: Path) -> None:
    seconds = []
    with start_node(directory / "spool") as (node, _, arrivals):
        for number in range(1, REPEAT_COUNT + 1):
            path = write_series(image, number, directory)
            send_series(path, node)
            start = time.perf_counter() + QUIET_SECONDS
            wait_for_instances(arrivals, 2 * round(image.grid.fov_mm[2]))
            seconds.append(arrivals[0][0] - start)
            arrivals.clear()
    print_latency("DICOM, from the end of the quiet period", seconds, path)


def print_load(series_count: int, directory: Path) -> None:
    image = create_image((*SWOOP_SHAPE[:2], LOAD_SLICE_COUNT), SWOOP_VOXEL_MM)
    paths = [write_series(image, number + 1, directory) for number in range(series_count)]
    expected_count = 2 * round(image.grid.fov_mm[2]) * series_count
    memory_gb = []
    with start_node(directory / "spool") as (node, process, arrivals), ThreadPoolExecutor(SENDER_COUNT) as senders:
        start = time.perf_counter()
        list(senders.map(send_series, paths, [node] * series_count))
        for fraction in (0.2, 0.6, 1):
            wait_for_instances(arrivals, round(fraction * expected_count))
            memory_gb.append(process.memory_info().rss / 1e9)
    unique_count = len({instance_uid for _, instance_uid in arrivals})
    print_header("series", "seconds", "instances lost", "duplicated", "GB after 20%", "60%", "100%")
    print_row(
        series_count, arrivals[-1][0] - start, expected_count - unique_count, len(arrivals) - unique_count, *memory_gb
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=50, help="the number of series for the load test")
    arguments = parser.parse_args()
    image = create_image(SWOOP_SHAPE, SWOOP_VOXEL_MM)
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        print_header("first image back", "server (s)", "warm library (s)", "ratio")
        print_mrd_latency(image, directory / "scan.h5")
        print_node_latency(image, directory / "latency")
        print_load(arguments.count, directory / "load")


if __name__ == "__main__":
    main()
