"""The storage service class provider, which answers C-ECHO and writes C-STORE requests to the spool."""

import ssl
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from weakref import WeakKeyDictionary

from pydicom import Dataset, uid
from pynetdicom import AE, ALL_TRANSFER_SYNTAXES, AllStoragePresentationContexts, evt
from pynetdicom.association import Association
from pynetdicom.events import Event
from pynetdicom.sop_class import Verification  # type: ignore[attr-defined]

from ksurf.core.errors import KsurfError
from ksurf.io.readers.dicom.attributes import extract_header
from ksurf.io.readers.dicom.files import redact_parser_errors
from ksurf.io.readers.dicom.frames import is_own_output
from ksurf.servers.common import LOGGER, wrap_bind_errors
from ksurf.servers.dicom.connection import disable_packet_delay
from ksurf.servers.dicom.spool import Spool, SpoolFullError, hash_name

STATUS_SUCCESS = 0x0000
STATUS_OUT_OF_RESOURCES = 0xA700
STATUS_CANNOT_UNDERSTAND = 0xC000
MAX_ASSOCIATION_COUNT = 16
MAX_INSTANCE_BYTES = 2**30  # an instance is held in memory until it is complete
MR_CLASSES = (uid.MRImageStorage, uid.EnhancedMRImageStorage, uid.LegacyConvertedEnhancedMRImageStorage)
# In order of preference, so that a sender is never asked for lossy compression. pynetdicom would inflate a deflated
# instance without a limit.
PREFERRED_SYNTAXES = [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian, uid.JPEGLosslessSV1, uid.JPEGLSLossless]
TRANSFER_SYNTAXES = [
    *PREFERRED_SYNTAXES,
    *(
        name
        for name in map(uid.UID, ALL_TRANSFER_SYNTAXES)
        if name not in PREFERRED_SYNTAXES and "Deflate" not in name.name
    ),
]
STUDY_KEYWORDS = ("PatientID", "StudyInstanceUID")


class Receiver:
    """`on_instance` is called with the batch of each stored instance, which is its study if `groups_studies`."""

    def __init__(self, spool: Spool, on_instance: Callable[[str], None], *, groups_studies: bool) -> None:
        self.spool = spool
        self.on_instance = on_instance
        self.batch_keywords = STUDY_KEYWORDS if groups_studies else (*STUDY_KEYWORDS, "SeriesInstanceUID")
        self._pending_bytes: WeakKeyDictionary[Association, int] = WeakKeyDictionary()

    @contextmanager
    def accept_associations(
        self, host: str, port: int, title: str, callers: Sequence[str], tls_context: ssl.SSLContext | None
    ) -> Iterator[int]:
        """Listen in other threads, and yield the port. Without `callers`, any calling title is accepted."""
        entity = AE(title)
        entity.maximum_associations = MAX_ASSOCIATION_COUNT
        entity.require_calling_aet = list(callers)
        entity.add_supported_context(Verification)
        for context in AllStoragePresentationContexts:  # a PACS that forwards whole studies would otherwise retry
            entity.add_supported_context(str(context.abstract_syntax), list(TRANSFER_SYNTAXES))
        handlers = [
            (evt.EVT_C_STORE, self._store_instance),
            (evt.EVT_CONN_OPEN, disable_packet_delay),
            (evt.EVT_DATA_RECV, self._limit_instance_size),
        ]
        with wrap_bind_errors(host, port):
            server = entity.start_server((host, port), block=False, ssl_context=tls_context, evt_handlers=handlers)  # type: ignore[arg-type]
        assert server is not None
        try:
            yield server.server_address[1]
        finally:
            entity.shutdown()

    def _limit_instance_size(self, event: Event) -> None:
        byte_count = self._pending_bytes[event.assoc] = self._pending_bytes.get(event.assoc, 0) + len(event.data)
        if byte_count > MAX_INSTANCE_BYTES:
            LOGGER.warning("An instance of over %d bytes was refused.", MAX_INSTANCE_BYTES)
            event.assoc.dul.socket.close()  # type: ignore[union-attr]

    def _store_instance(self, event: Event) -> int:
        self._pending_bytes[event.assoc] = 0
        if event.request.AffectedSOPClassUID not in MR_CLASSES:
            return STATUS_SUCCESS
        try:
            with redact_parser_errors():
                dataset: Dataset = event.dataset
            attributes = extract_header(dataset)
        except KsurfError as error:
            LOGGER.warning("An instance was refused: %s", error)
            return STATUS_CANNOT_UNDERSTAND
        if is_own_output(attributes):
            return STATUS_SUCCESS
        batch = hash_name(*(str(attributes.get(keyword)) for keyword in self.batch_keywords))
        # Some anonymizers give the instances of several series the same UID.
        name = hash_name(str(attributes.get("SeriesInstanceUID")), event.file_meta.MediaStorageSOPInstanceUID)
        try:
            self.spool.store_instance(batch, name, event.encoded_dataset())
        except (SpoolFullError, OSError) as error:
            cause = error.strerror if isinstance(error, OSError) else "the spool is at its size limit"
            LOGGER.warning("An instance was refused: %s.", cause)
            return STATUS_OUT_OF_RESOURCES
        self.on_instance(batch)
        return STATUS_SUCCESS
