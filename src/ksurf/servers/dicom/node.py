"""The entry point of the DICOM node, which starts and stops its three parts."""

import ssl
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from ksurf.core.errors import KsurfError
from ksurf.core.services import (
    DEFAULT_AE_TITLE,
    DEFAULT_QUIET_SECONDS,
    DEFAULT_RETENTION_DAYS,
    DEFAULT_SPOOL_LIMIT_GB,
    LOOPBACK_HOST,
)
from ksurf.servers.common import create_worker, warm_up
from ksurf.servers.dicom.connection import TlsFiles, parse_ae_title, parse_destination
from ksurf.servers.dicom.forwarder import Forwarder
from ksurf.servers.dicom.processor import Processor
from ksurf.servers.dicom.receiver import Receiver
from ksurf.servers.dicom.spool import Spool

SECONDS_PER_DAY = 86_400


@contextmanager
def serve_dicom(
    port: int,
    spool: str | Path,
    *,
    host: str = LOOPBACK_HOST,
    forward: str | None = None,
    title: str = DEFAULT_AE_TITLE,
    callers: Iterable[str] = (),
    fuse: bool = False,
    quiet_period: float = DEFAULT_QUIET_SECONDS,
    spool_limit: float = DEFAULT_SPOOL_LIMIT_GB,
    retention: float = DEFAULT_RETENTION_DAYS,
    tls_certificate: str | Path | None = None,
    tls_key: str | Path | None = None,
    tls_authority: str | Path | None = None,
    forward_tls: bool = False,
    method: str | None = None,
    model: str | Path | None = None,
    keep_contrast: bool = False,
    device: str = "auto",
    threads: int | None = None,
) -> Iterator[int]:
    """Run a DICOM node for the duration of a ``with`` block, as `ksurf serve dicom` does. It logs to "ksurf".

    Parameters
    ----------
    port : int
        The TCP port; 0 selects a free one.
    spool : path
        A new or empty directory, or an earlier spool, for the received series and their results.
    host : str
        The address to listen on.
    forward : str, optional
        The destination of the results, as "AE@HOST:PORT".
    title : str
        The node's application entity title.
    callers : iterable of str
        The calling titles that may connect. By default, any.
    fuse : bool
        Fuse the series of each study and contrast.
    quiet_period : float
        The seconds without a new instance after which a series, or with `fuse` a study, is complete.
    spool_limit : float
        The size of the spool in GB, beyond which instances are refused.
    retention : float
        The days after which a finished series and its results are deleted.
    tls_certificate, tls_key : path, optional
        The node's certificate and private key, as PEM files. With them, it accepts only TLS.
    tls_authority : path, optional
        The certificate that signed those of the callers and the destination. With it, callers need a certificate.
    forward_tls : bool
        Connect to the destination with TLS.
    method, model, keep_contrast, device, threads
        As for `enhance_files`.

    Yields
    ------
    int
        The port that the node listens on.

    Raises
    ------
    KsurfError
        If a setting or the model is invalid, or if the port or the spool is in use.
    """
    for name, value in {"quiet_period": quiet_period, "spool_limit": spool_limit, "retention": retention}.items():
        if not value > 0:
            raise KsurfError(f"`{name}` must be above 0, got {value}.")
    if not tls_certificate and (tls_key or (tls_authority and not forward_tls)):
        raise KsurfError("TLS needs the node's certificate. Give it as `tls_certificate`.")
    title = parse_ae_title(title)
    caller_titles = list(map(parse_ae_title, [callers] if isinstance(callers, str) else callers))
    tls_files = TlsFiles(tls_certificate, tls_key, tls_authority)
    tls_context = tls_files.create_context(ssl.Purpose.CLIENT_AUTH) if tls_certificate else None
    destination = parse_destination(forward, tls_files if forward_tls else None) if forward else None
    worker = create_worker(method, model, device, threads, keep_contrast=keep_contrast)
    store = Spool(Path(spool).absolute(), spool_limit * 1e9)
    forwarder = Forwarder(store.outbox, destination, title) if destination else None
    has_output = forwarder.has_output if forwarder else None
    processor = Processor(store, worker, quiet_period, retention * SECONDS_PER_DAY, fuse, has_output)
    receiver = Receiver(store, processor.schedule_batch, groups_studies=fuse)
    with ExitStack() as stack:
        stack.enter_context(store.open_exclusively())
        warm_up(worker)
        if forwarder:
            stack.enter_context(_run_thread(forwarder.forward_until_stopped, forwarder.request_stop))
        stack.enter_context(_run_thread(processor.process_until_stopped, processor.request_stop))
        yield stack.enter_context(receiver.accept_associations(host, port, title, caller_titles, tls_context))


@contextmanager
def _run_thread(function: Callable[[], None], request_stop: Callable[[], None]) -> Iterator[None]:
    thread = threading.Thread(target=function, daemon=True)
    thread.start()
    try:
        yield
    finally:
        request_stop()
        thread.join()
