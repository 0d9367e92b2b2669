"""The entry point of the MRD server, and the handling of one connection."""

import socket
import socketserver
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Unpack

from ksurf.core.errors import OUT_OF_MEMORY, KsurfError, is_out_of_memory
from ksurf.core.parameters import format_for_cli
from ksurf.core.services import DEFAULT_STREAM_TIMEOUT_SECONDS, LOOPBACK_HOST
from ksurf.enhancement.enhance import enhance_scan
from ksurf.io.read_options import ReadKeywords, ReadOptions, expose_read_options
from ksurf.servers.common import LOGGER, create_worker, warm_up, wrap_bind_errors
from ksurf.servers.mrd.images import iterate_images
from ksurf.servers.mrd.protocol import StreamReader, encode_close, encode_image, encode_text
from ksurf.servers.mrd.scans import iterate_scans
from ksurf.workflows.batch.worker import Worker

MAX_CONNECTION_COUNT = 8
DRAIN_SECONDS = 5.0
DRAIN_CHUNK_BYTES = 2**20


@dataclass(frozen=True, eq=False)
class _Service:
    """Connections are read concurrently. `executor` computes one scan at a time."""

    worker: Worker
    executor: ThreadPoolExecutor
    options: ReadOptions
    timeout_seconds: float
    as_integers: bool
    free_connections: threading.Semaphore = field(default_factory=lambda: threading.Semaphore(MAX_CONNECTION_COUNT))
    connection_numbers: Iterator[int] = field(default_factory=lambda: count(1))

    def handle_connection(self, connection: socket.socket, *_: object) -> None:
        """Serve one client. No error of it reaches another."""
        number = next(self.connection_numbers)
        connection.settimeout(self.timeout_seconds)
        messages = []
        try:
            LOGGER.info("connection %d: %d scan(s) done.", number, self._serve_client(connection, number))
        except Exception as error:
            message = format_for_cli(self._describe_error(error))
            LOGGER.error("connection %d: %s", number, message)
            messages.append(encode_text(f"ERROR: {message}"))
        with suppress(OSError):
            connection.settimeout(DRAIN_SECONDS)
            connection.sendall(b"".join([*messages, encode_close()]))
            connection.shutdown(socket.SHUT_WR)
            # Closing with unread data would reset the connection, and the client would lose the messages.
            deadline = time.monotonic() + DRAIN_SECONDS
            while time.monotonic() < deadline and connection.recv(DRAIN_CHUNK_BYTES):
                pass

    def _serve_client(self, connection: socket.socket, number: int) -> int:
        if not self.free_connections.acquire(blocking=False):
            raise KsurfError(f"the server has {MAX_CONNECTION_COUNT} clients already. Send the scan again later.")
        try:
            with connection.makefile("rb") as file:
                stream = StreamReader(file, connection.sendall).read_until_close()
            config = self.worker.config
            scan_count = 0
            for scan_count, scan in enumerate(iterate_scans(stream, self.options), 1):
                result = self.executor.submit(
                    enhance_scan, scan, config.options, model=self.worker.model, device=config.device
                ).result()
                for warning in map(format_for_cli, result.warnings):
                    LOGGER.warning("connection %d: %s", number, warning)
                    connection.sendall(encode_text(f"WARNING: {warning}"))
                for image in iterate_images(result, stream, scan_count - 1, as_integers=self.as_integers):
                    connection.sendall(encode_image(image))
            return scan_count
        finally:
            self.free_connections.release()

    def _describe_error(self, error: Exception) -> str:
        if isinstance(error, KsurfError):
            return str(error)
        if isinstance(error, TimeoutError):
            return f"the client was idle for {self.timeout_seconds:g} s. Send the scan again, or raise `timeout`."
        if isinstance(error, OSError):
            return f"the connection failed ({error.strerror})."
        # The text of an unexpected error could quote the header.
        return OUT_OF_MEMORY if is_out_of_memory(error) else f"unexpected {type(error).__name__}, a bug in ksurf."


class _Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True


@contextmanager
@expose_read_options
def serve_mrd(
    port: int,
    *,
    host: str = LOOPBACK_HOST,
    timeout: float = DEFAULT_STREAM_TIMEOUT_SECONDS,
    integers: bool = False,
    method: str | None = None,
    model: str | Path | None = None,
    keep_contrast: bool = False,
    device: str = "auto",
    threads: int | None = None,
    **read_options: Unpack[ReadKeywords],
) -> Iterator[int]:
    """Run an ISMRMRD streaming server for the duration of a ``with`` block, as `ksurf serve mrd` does.

    Parameters
    ----------
    port : int
        The TCP port; 0 selects a free one.
    host : str
        The address to listen on.
    timeout : float
        The seconds after which an idle client is disconnected.
    integers : bool
        Return 12-bit integers with a rescale slope, as consoles expect, instead of floating-point values.
    method, model, keep_contrast, device, threads
        As for `enhance_files`.
    **read_options
        The keywords of `read` that do not name a file, for every stream.

    Yields
    ------
    int
        The port that the server listens on.

    Raises
    ------
    KsurfError
        If a setting or the model is invalid, or if the port is in use.
    """
    if not timeout > 0:
        raise KsurfError(f"`timeout` must be above 0, got {timeout}.")
    options = ReadOptions.from_keywords(read_options)
    if options.mask is not None or options.trajectory is not None:
        raise KsurfError("a stream has its own sampling. Leave out `mask` and `trajectory`.")
    worker = create_worker(method, model, device, threads, keep_contrast=keep_contrast)
    with ThreadPoolExecutor(1) as executor:
        service = _Service(worker, executor, options, timeout, integers)
        executor.submit(warm_up, service.worker).result()
        with wrap_bind_errors(host, port):
            server = _Server((host, port), service.handle_connection)  # type: ignore[arg-type]
        with server:
            threading.Thread(target=server.serve_forever, daemon=True).start()
            try:
                yield server.server_address[1]
            finally:
                server.shutdown()
