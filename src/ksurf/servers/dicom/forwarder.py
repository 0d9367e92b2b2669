"""Delivery of the spool's outbox. An instance is deleted only after the destination has stored it."""

import threading
from dataclasses import dataclass, field
from pathlib import Path

from ksurf.servers.common import LOGGER
from ksurf.servers.dicom.connection import Destination
from ksurf.servers.dicom.sending import DeliveryError, store_files

FIRST_RETRY_SECONDS = 1.0
MAX_RETRY_SECONDS = 30.0


@dataclass(eq=False)
class Forwarder:
    outbox: Path
    destination: Destination
    title: str
    has_output: threading.Event = field(default_factory=threading.Event)
    _is_stopped: bool = False

    def request_stop(self) -> None:
        self._is_stopped = True
        self.has_output.set()

    def forward_until_stopped(self) -> None:
        retry_seconds = None
        while not self._is_stopped:
            self.has_output.clear()
            # A result that the destination rejects does not hold up the later ones.
            errors = [
                error for directory in sorted(self.outbox.glob("*/")) if (error := self._forward_result(directory))
            ]
            if errors:
                retry_seconds = min(MAX_RETRY_SECONDS, 2 * retry_seconds if retry_seconds else FIRST_RETRY_SECONDS)
                LOGGER.warning("%s %d result(s) wait; next attempt in %g s.", errors[0], len(errors), retry_seconds)
            else:
                retry_seconds = None
            if not self._is_stopped:
                self.has_output.wait(retry_seconds)

    def _forward_result(self, directory: Path) -> str:
        """Return why the result could not be delivered, or an empty string."""
        try:
            paths = sorted(directory.iterdir())
            for path in store_files(paths, self.destination, self.title) if paths and not self._is_stopped else ():
                path.unlink()
                if self._is_stopped:
                    break
            if not self._is_stopped:
                directory.rmdir()
                LOGGER.info("%s: forwarded to %s.", directory.name.split("-")[1], self.destination)
        except DeliveryError as error:
            return str(error)
        except OSError as error:
            return f"The outbox cannot be read ({error.strerror})."
        return ""
