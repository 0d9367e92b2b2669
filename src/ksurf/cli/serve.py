"""The commands `ksurf serve` and `ksurf send`."""

import logging
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

import ksurf
from ksurf.cli import options, terminal
from ksurf.cli.options import create_argument, create_flag, create_option
from ksurf.core import services
from ksurf.core.errors import KsurfError

SERVE_EXAMPLES = (
    "ksurf serve dicom --port 11112 -o spool --forward PACS@pacs.example:104",
    "ksurf serve mrd --port 9002",
)
SEND_EXAMPLES = ("ksurf send out --to PACS@pacs.example:104",)
DICOM_SECTION = "DICOM options"
MRD_SECTION = "MRD options"
SIGNAL_POLL_SECONDS = 1.0


def _create_dicom_option(metavar: str, description: str, *names: str) -> Any:
    return create_option(metavar, description, *names, section=DICOM_SECTION)


Title = Annotated[str, _create_dicom_option("AE", "ksurf's application entity title.")]
TlsCertificate = Annotated[Path | None, _create_dicom_option("FILE", "ksurf's TLS certificate, as PEM.")]
TlsKey = Annotated[Path | None, _create_dicom_option("FILE", "The private key of that certificate.")]
TlsAuthority = Annotated[Path | None, _create_dicom_option("FILE", "The certificate that signed the peers'.")]


class _TerminalHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING:
            terminal.print_diagnostic(record.levelname.lower(), record.getMessage())
        else:
            terminal.print_note(record.getMessage())


@contextmanager
def _log_to_terminal() -> Iterator[None]:
    logger, handler = logging.getLogger("ksurf"), _TerminalHandler()
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)


def run_serve(
    *,
    context: typer.Context,
    protocol: Annotated[Literal["dicom", "mrd"], create_argument("PROTOCOL", "DICOM storage, or ISMRMRD streaming.")],
    port: Annotated[int, create_option("N", "The TCP port; 0 selects a free one.")],
    host: Annotated[str, create_option("ADDRESS", "The address to listen on.")] = services.LOOPBACK_HOST,
    method: options.Method = None,
    model: options.ModelDirectory = None,
    keep_contrast: options.KeepContrast = False,
    spool: Annotated[
        Path | None, _create_dicom_option("SPOOL", "The directory for received series and results.", "--output", "-o")
    ] = None,
    forward: Annotated[str | None, _create_dicom_option("AE@HOST:PORT", "The destination of the results.")] = None,
    title: Title = services.DEFAULT_AE_TITLE,
    callers: Annotated[
        list[str] | None, _create_dicom_option("AE", "Accept only this calling title; repeatable.", "--allow")
    ] = None,
    fuse: Annotated[bool, create_flag("Fuse the planes of each contrast.", "--fuse", section=DICOM_SECTION)] = False,
    quiet_period: Annotated[
        float, _create_dicom_option("SECONDS", "A series is complete after this long without an instance.")
    ] = services.DEFAULT_QUIET_SECONDS,
    spool_limit: Annotated[
        float, _create_dicom_option("GB", "The spool's size limit.")
    ] = services.DEFAULT_SPOOL_LIMIT_GB,
    retention: Annotated[
        float, _create_dicom_option("DAYS", "How long finished series are kept.")
    ] = services.DEFAULT_RETENTION_DAYS,
    tls_certificate: TlsCertificate = None,
    tls_key: TlsKey = None,
    tls_authority: TlsAuthority = None,
    forward_tls: Annotated[bool, create_flag("Forward with TLS.", "--forward-tls", section=DICOM_SECTION)] = False,
    timeout: Annotated[
        float, create_option("SECONDS", "Disconnect a client that is idle for this long.", section=MRD_SECTION)
    ] = services.DEFAULT_STREAM_TIMEOUT_SECONDS,
    integers: Annotated[bool, create_flag("Return 12-bit integers.", "--integers", section=MRD_SECTION)] = False,
    device: options.Device = "auto",
    threads: options.ThreadCount = None,
    **read_options: Any,
) -> None:
    """Enhance the scans that a scanner or a PACS sends, until interrupted.

    Prints the address once it listens. The read options apply to MRD streams.
    """
    settings = {
        "port": port, "host": host, "method": method, "model": model, "keep_contrast": keep_contrast,
        "device": device, "threads": threads,
    }  # fmt: skip
    dicom_settings = {
        "spool": spool, "forward": forward, "title": title, "callers": callers or (), "fuse": fuse,
        "quiet_period": quiet_period, "spool_limit": spool_limit, "retention": retention,
        "tls_certificate": tls_certificate, "tls_key": tls_key, "tls_authority": tls_authority,
        "forward_tls": forward_tls,
    }  # fmt: skip
    mrd_settings = {"timeout": timeout, "integers": integers, **read_options}
    own_settings, other_settings = (
        (dicom_settings, mrd_settings) if protocol == "dicom" else (mrd_settings, dicom_settings)
    )
    for parameter in context.command.params:  # ignoring one, such as a TLS certificate, would be unsafe
        if parameter.name in other_settings and (other_settings[parameter.name] or None) != (parameter.default or None):
            raise KsurfError(f"{parameter.opts[0]} does not apply to `ksurf serve {protocol}`. Leave it out.")
    if protocol == "dicom" and spool is None:
        raise KsurfError("a DICOM node needs a spool directory. Give it with -o.")
    serve: Any = ksurf.serve_dicom if protocol == "dicom" else ksurf.serve_mrd
    with _log_to_terminal(), serve(**settings, **own_settings) as bound_port:
        terminal.print_line(f"{host}:{bound_port}")
        _wait_for_signal()


def _wait_for_signal() -> None:
    is_signaled = threading.Event()
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, lambda *_: is_signaled.set())
    while not is_signaled.wait(SIGNAL_POLL_SECONDS):  # an unlimited wait cannot be interrupted on Windows
        pass


def run_send(
    *,
    results: Annotated[list[Path], create_argument("RESULT...", "Output directories, or DICOM series, of ksurf.")],
    destination: Annotated[str, create_option("AE@HOST:PORT", "The destination.", "--to", "--forward")],
    title: Title = services.DEFAULT_AE_TITLE,
    tls: Annotated[bool, create_flag("Connect with TLS.", "--tls", section=DICOM_SECTION)] = False,
    tls_certificate: TlsCertificate = None,
    tls_key: TlsKey = None,
    tls_authority: TlsAuthority = None,
) -> None:
    """Send the DICOM series that ksurf wrote to a PACS."""
    instance_count = ksurf.send(
        results,
        destination,
        title=title,
        tls=tls,
        tls_certificate=tls_certificate,
        tls_key=tls_key,
        tls_authority=tls_authority,
    )
    terminal.print_status(f"{terminal.format_count(instance_count, 'instance')} sent to {destination}.")
