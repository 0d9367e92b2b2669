"""DICOM peers for the node's tests."""

from contextlib import contextmanager

from pydicom import uid
from pynetdicom import AE, evt

from ksurf.servers.dicom.connection import disable_packet_delay
from tests.orthanc import LOOPBACK

CONNECTION_HANDLERS = [(evt.EVT_CONN_OPEN, disable_packet_delay)]


def open_association(port, title="SCANNER", tls_context=None):
    entity = AE(title)
    entity.acse_timeout = 5
    entity.add_requested_context(uid.MRImageStorage, uid.ExplicitVRLittleEndian)
    entity.add_requested_context("1.2.840.10008.1.1")  # verification
    tls_arguments = (tls_context, LOOPBACK) if tls_context else None
    return entity.associate(LOOPBACK, port, ae_title="KSURF", tls_args=tls_arguments, evt_handlers=CONNECTION_HANDLERS)


def store_images(port, images, **options):
    """Send `images` in one association, and return their statuses."""
    association = open_association(port, **options)
    try:
        return [association.send_c_store(image).Status for image in images]
    finally:
        association.release()


@contextmanager
def serve_destination(port=0, status=0, tls_context=None):
    """Yield the address of a storage server that answers with `status`, and the list of the datasets that it got."""
    datasets = []

    def store_dataset(event):
        event.dataset.file_meta = event.file_meta
        datasets.append(event.dataset)
        return status

    entity = AE("PACS")
    entity.add_supported_context(uid.MRImageStorage)
    handlers = [(evt.EVT_C_STORE, store_dataset), *CONNECTION_HANDLERS]
    server = entity.start_server((LOOPBACK, port), block=False, ssl_context=tls_context, evt_handlers=handlers)
    try:
        yield f"PACS@{LOOPBACK}:{server.server_address[1]}", datasets
    finally:
        entity.shutdown()
