"""Sending ksurf's derived series to a DICOM destination, by C-STORE."""

from collections.abc import Iterable, Iterator, Sequence
from os import PathLike
from pathlib import Path

from pydicom import uid
from pynetdicom import AE, evt
from pynetdicom.status import STATUS_SUCCESS, STATUS_WARNING, code_to_category

from ksurf.core.errors import KsurfError
from ksurf.core.services import DEFAULT_AE_TITLE
from ksurf.io.readers.dicom.files import open_files
from ksurf.io.readers.dicom.frames import read_headers
from ksurf.servers.dicom.connection import (
    Destination,
    TlsFiles,
    disable_packet_delay,
    parse_ae_title,
    parse_destination,
)

SOP_CLASSES = (uid.MRImageStorage, uid.SecondaryCaptureImageStorage)
TRANSFER_SYNTAXES = [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian]
CONNECTION_TIMEOUT_SECONDS = 10


class DeliveryError(KsurfError):
    """The destination is unreachable, or did not store an instance."""


def send(
    results: str | Path | Iterable[str | Path],
    destination: str,
    *,
    title: str = DEFAULT_AE_TITLE,
    tls: bool = False,
    tls_certificate: str | Path | None = None,
    tls_key: str | Path | None = None,
    tls_authority: str | Path | None = None,
) -> int:
    """Send the DICOM series that ksurf wrote to a PACS, as `ksurf send` does.

    Parameters
    ----------
    results : path or iterable of paths
        Files, or directories to search. DICOM files that ksurf did not write are left out.
    destination : str
        "AE@HOST:PORT".
    title : str
        The calling application entity title.
    tls : bool
        Encrypt the connection, and verify the destination's certificate. Any of the next three implies it.
    tls_certificate, tls_key : path, optional
        This side's certificate and private key, as PEM files.
    tls_authority : path, optional
        The certificate that signed the destination's. By default, the system's are used.

    Returns
    -------
    int
        The number of instances that the destination stored.

    Raises
    ------
    KsurfError
        If there is no result to send, or the destination is unreachable or rejects an instance.
    """
    tls_files = TlsFiles(tls_certificate, tls_key, tls_authority)
    parsed_destination = parse_destination(destination, tls_files if tls or tls_files != TlsFiles() else None)
    locations = [results] if isinstance(results, str | PathLike) else results
    paths = list(dict.fromkeys(path for location in locations for path in _find_results(Path(location))))
    return sum(1 for _ in store_files(paths, parsed_destination, parse_ae_title(title)))


def store_files(paths: Sequence[Path], destination: Destination, title: str) -> Iterator[Path]:
    """Send `paths` in one association, and yield each once the destination has stored it."""
    entity = AE(title)
    entity.connection_timeout = CONNECTION_TIMEOUT_SECONDS
    for sop_class in SOP_CLASSES:
        entity.add_requested_context(sop_class, TRANSFER_SYNTAXES)
    try:
        association = entity.associate(
            destination.host,
            destination.port,
            ae_title=destination.title,
            tls_args=(destination.tls_context, destination.host) if destination.tls_context else None,
            evt_handlers=[(evt.EVT_CONN_OPEN, disable_packet_delay)],
        )
    except OSError as error:
        raise DeliveryError(f"{destination} cannot be reached ({error.strerror}). Check the host name.") from error
    if not association.is_established:
        cause = "rejected the association" if association.is_rejected else "accepts no connection for MR images"
        raise DeliveryError(f"{destination} {cause}. Check the address, the AE titles and the TLS settings.")
    try:
        for path in paths:
            try:
                status = association.send_c_store(path).get("Status")
            except (ValueError, RuntimeError) as error:  # no presentation context, or an aborted association
                raise DeliveryError(f"{destination} does not accept the series. Check its storage classes.") from error
            if status is None or code_to_category(status) not in (STATUS_SUCCESS, STATUS_WARNING):
                answer = "no answer" if status is None else f"status 0x{status:04X}"
                raise DeliveryError(f"{destination} did not store an instance ({answer}). Check its log.")
            yield path
    finally:
        association.release()


def _find_results(location: Path) -> list[Path]:
    if not location.exists():
        raise KsurfError(f"{location}: there is no such file or directory. Check the path.")
    with open_files(location) as files:
        frames, _ = read_headers(files)
    paths = [frame.file.path for frame in frames if frame.is_own_output and frame.file.path]
    if not paths:
        raise KsurfError(f"{location}: no DICOM series of ksurf is there. Write one with `dicom=True`.")
    return paths
