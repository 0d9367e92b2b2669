"""Application entity titles, destinations, and the settings of a DICOM connection."""

import re
import socket
import ssl
from dataclasses import dataclass
from pathlib import Path

from pynetdicom.events import Event

from ksurf.core.errors import KsurfError
from ksurf.servers.common import MAX_PORT

AE_TITLE_PATTERN = re.compile(r"[ -\[\]-~]{1,16}")
DESTINATION_PATTERN = re.compile(r"(?P<title>.+)@\[?(?P<host>[^@\s\[\]]+)\]?:(?P<port>\d{1,5})")


@dataclass(frozen=True)
class Destination:
    title: str
    host: str
    port: int
    tls_context: ssl.SSLContext | None = None

    def __str__(self) -> str:
        return f"{self.title}@{self.host}:{self.port}"


@dataclass(frozen=True)
class TlsFiles:
    """PEM files. `authority` signs the peers' certificates; `key` may be part of `certificate`."""

    certificate: str | Path | None = None
    key: str | Path | None = None
    authority: str | Path | None = None

    def create_context(self, purpose: ssl.Purpose) -> ssl.SSLContext:
        """Return a context for one side. A server with an `authority` requires a certificate from each caller."""
        try:
            context = ssl.create_default_context(purpose, cafile=self.authority)
            if self.certificate:
                context.load_cert_chain(self.certificate, self.key, password="")
        except OSError as error:
            raise KsurfError(
                f"the TLS files cannot be loaded ({error.strerror}). Give unencrypted PEM files as `tls_certificate`, "
                "`tls_key` and `tls_authority`."
            ) from error
        if self.authority:
            context.verify_mode = ssl.CERT_REQUIRED
        return context


def parse_ae_title(text: str) -> str:
    if not AE_TITLE_PATTERN.fullmatch(text.strip()):
        raise KsurfError(f"an AE title has 1 to 16 ASCII characters and no backslash, got {text!r}.")
    return text.strip()


def parse_destination(text: str, tls_files: TlsFiles | None) -> Destination:
    """Parse AE@HOST:PORT. With `tls_files`, the connection is encrypted and the host's certificate is verified."""
    parts = DESTINATION_PATTERN.fullmatch(text.strip())
    if not parts or not 0 < int(parts["port"]) <= MAX_PORT:
        raise KsurfError(f"a destination has the form AE@HOST:PORT, such as PACS@pacs.example:104, got {text!r}.")
    context = tls_files.create_context(ssl.Purpose.SERVER_AUTH) if tls_files else None
    return Destination(parse_ae_title(parts["title"]), parts["host"], int(parts["port"]), context)


def disable_packet_delay(event: Event) -> None:
    """Turn off Nagle's algorithm, with which each instance would wait about 40 ms for an acknowledgment."""
    event.assoc.dul.socket.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # type: ignore[union-attr]
