"""The DICOM node and `ksurf send`, in this process."""

import gc
import logging
import ssl
import stat
import subprocess
from collections import Counter
from contextlib import contextmanager

import numpy as np
import pytest

import ksurf
from tests.orthanc import LOOPBACK, find_free_port
from tests.servers.helpers import open_association, serve_destination, store_images
from tests.studies import RESULT_SLICE_COUNT, create_series
from tests.waiting import wait_until
from tests.writers import save_slices, set_attributes

INSTANCE_COUNT = 2 * RESULT_SLICE_COUNT  # of a result and its uncertainty
TIMEOUT = 60
# After a failed connection, pynetdicom leaves the socket to the garbage collector.
pytestmark = pytest.mark.filterwarnings("ignore:unclosed <(socket|ssl):ResourceWarning")


@pytest.fixture(autouse=True)
def _collect_sockets(monkeypatch):
    """Collect those sockets while the filter applies, and not during another module's test."""
    monkeypatch.setattr(logging.getLogger("pynetdicom"), "propagate", False)  # captured records would refer to them
    yield
    gc.collect()


@pytest.fixture
def spool(tmp_path):
    return tmp_path / "spool é"


@pytest.fixture
def start_node(spool, caplog):
    caplog.set_level(logging.INFO, "ksurf")
    return lambda **settings: ksurf.serve_dicom(0, spool, **{"method": "zero-filled", "quiet_period": 0.5} | settings)


@pytest.fixture
def start_forwarding(start_node):
    @contextmanager
    def start_both(**settings):
        with serve_destination() as (address, datasets), start_node(forward=address, **settings) as port:
            yield port, datasets

    return start_both


@pytest.fixture(scope="module")
def certificate(find_program, tmp_path_factory):
    """One PEM file with a key and its self-signed certificate."""
    path = tmp_path_factory.mktemp("tls") / "node.pem"
    arguments = f"req -x509 -nodes -newkey ed25519 -subj /CN=node -addext subjectAltName=IP:{LOOPBACK}".split()
    subprocess.run(
        [find_program("openssl"), *arguments, "-keyout", path, "-out", path], check=True, capture_output=True
    )
    return path


def wait_for_log(caplog, text, count=1):
    wait_until(lambda: sum(text in message for message in caplog.messages) >= count, TIMEOUT)


def list_instances(spool):
    return list((spool / "incoming").rglob("*.dcm"))


def test_echo_is_answered_and_the_spool_is_private(start_node, spool):
    with start_node() as port:
        association = open_association(port)
        assert association.send_c_echo().Status == 0
        association.release()
    assert stat.S_IMODE(spool.stat().st_mode) == 0o700


def test_shuffled_series_in_two_associations_equals_the_library_result(start_forwarding, caplog, tmp_path):
    images = create_series(2, "T2 AXI")
    with start_forwarding(quiet_period=2) as (port, datasets):
        store_images(port, images[3::-2])
        store_images(port, images[::-2])
        wait_for_log(caplog, "forwarded")
    assert sorted(Counter(dataset.SeriesInstanceUID for dataset in datasets).values()) == [RESULT_SLICE_COUNT] * 2
    expected = ksurf.enhance(save_slices(images, tmp_path / "series"), model=ksurf.load_model(method="zero-filled"))
    actual = np.stack([image.pixel_array.T * float(image.RescaleSlope) for image in datasets[:RESULT_SLICE_COUNT]], -1)
    np.testing.assert_allclose(actual, expected.enhanced.data[::-1, ::-1], atol=0.1)  # LPS and RAS
    node_log = " ".join(record.getMessage() for record in caplog.records if record.name == "ksurf")
    for identifier in ("ller", "ID-4711", "19610203", "1.2.826", "T2 AXI"):
        assert identifier not in node_log


def test_late_slice_redoes_the_series(start_forwarding, caplog):
    images = create_series(2, "T2")
    with start_forwarding() as (port, datasets):
        store_images(port, images[:-1])
        wait_for_log(caplog, "forwarded")
        datasets.clear()
        store_images(port, images[-1:])
        wait_for_log(caplog, "forwarded", 2)
    assert len(datasets) == INSTANCE_COUNT


def test_resent_series_and_returned_results_are_not_processed_again(start_forwarding, caplog, spool):
    images = create_series(2, "T2")
    with start_forwarding() as (port, datasets):
        store_images(port, images)
        wait_for_log(caplog, "forwarded")
        assert set(store_images(port, [*images, *datasets])) == {0}
        assert len(list_instances(spool)) == len(images)
        store_images(port, create_series(3, "T1"))
        wait_for_log(caplog, "forwarded", 2)
    assert len({dataset.SOPInstanceUID for dataset in datasets}) == len(datasets) == 2 * INSTANCE_COUNT


def test_patients_with_the_same_uids_are_kept_apart(start_forwarding, caplog):
    with start_forwarding() as (port, datasets):
        store_images(port, create_series(2, "T2") + set_attributes(create_series(2, "T2"), PatientID="other"))
        wait_for_log(caplog, "forwarded", 2)
    assert Counter(dataset.PatientID for dataset in datasets) == {"ID-4711": INSTANCE_COUNT, "other": INSTANCE_COUNT}
    assert len({dataset.SOPInstanceUID for dataset in datasets}) == len(datasets)


@pytest.mark.filterwarnings("ignore:Invalid value")
def test_uid_is_not_used_as_a_path(start_node, spool):
    images = set_attributes(create_series(2, "T2")[:1], SeriesInstanceUID="../../outside", StudyInstanceUID="../x")
    with start_node() as port:
        assert store_images(port, images) == [0]
    assert list(spool.parent.iterdir()) == [spool]
    assert len(list_instances(spool)) == 1


def test_results_wait_for_the_destination_across_a_restart(start_node, caplog):
    destination_port = find_free_port()
    address = f"PACS@{LOOPBACK}:{destination_port}"
    with serve_destination(destination_port, status=0xA700), start_node(forward=address) as port:
        store_images(port, create_series(2, "T2"))
        wait_for_log(caplog, "status 0xA700")
    with start_node(forward=address):
        wait_for_log(caplog, "accepts no connection")
        with serve_destination(destination_port) as (_, datasets):
            wait_for_log(caplog, "forwarded")
    assert len(datasets) == INSTANCE_COUNT


def test_full_spool_refuses_instances(start_node, spool):
    with start_node(spool_limit=8e-6, quiet_period=60) as port:
        assert store_images(port, create_series(2, "T2")) == [0, 0, 0xA700, 0xA700, 0xA700]
    assert len(list_instances(spool)) == 2


def test_finished_series_expire(start_node, caplog, spool):
    with start_node(retention=1e-6) as port:
        store_images(port, create_series(2, "T2"))
        wait_for_log(caplog, "done")
        wait_until(lambda: not any((spool / "results").iterdir()), TIMEOUT)
    assert not list_instances(spool)


def test_only_named_callers_are_accepted(start_node):
    with start_node(callers=["SWOOP"]) as port:
        assert open_association(port, "OTHER").is_rejected
        assert store_images(port, create_series(2, "T2")[:1], title="SWOOP") == [0]


@pytest.mark.external
def test_tls_requires_a_signed_caller_and_forwards_encrypted(start_node, certificate, caplog):
    server_context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    server_context.load_cert_chain(certificate)
    client_context = ssl.create_default_context(cafile=certificate)
    settings = {"tls_certificate": certificate, "tls_authority": certificate, "forward_tls": True}
    with (
        serve_destination(tls_context=server_context) as (address, datasets),
        start_node(forward=address, **settings) as port,
    ):
        assert not open_association(port).is_established
        assert not open_association(port, tls_context=client_context).is_established
        client_context.load_cert_chain(certificate)
        store_images(port, create_series(2, "T2"), tls_context=client_context)
        wait_for_log(caplog, "forwarded")
    assert len(datasets) == INSTANCE_COUNT


def test_directory_with_other_files_is_no_spool(tmp_path):
    (tmp_path / "notes.txt").touch()
    with pytest.raises(ksurf.KsurfError, match="is no spool"), ksurf.serve_dicom(0, tmp_path, method="zero-filled"):
        pass


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("dicom --port 0", "Give it with -o"),
        ("dicom --port 0 -o SPOOL --forward pacs:104", "AE@HOST:PORT"),
        ("dicom --port 0 -o SPOOL --title SEVENTEEN_LETTERS", "1 to 16"),
        ("dicom --port 0 -o SPOOL --quiet-period 0", "--quiet-period must be above 0"),
        ("dicom --port 0 -o SPOOL --tls-certificate absent.pem", "cannot be loaded"),
        ("dicom --port 70000 -o SPOOL --method zero-filled", "--port must be in"),
        ("mrd --port 0 --tls-certificate node.pem", "does not apply"),
    ],
)
def test_invalid_setting_is_named(run_cli, spool, arguments, expected):
    result = run_cli("serve", *(spool if word == "SPOOL" else word for word in arguments.split()))
    assert result.code == 1
    assert expected in result.err


def test_send_delivers_only_ksurfs_series(run_cli, tmp_path):
    source = save_slices(create_series(2, "T2"), tmp_path / "series")
    assert run_cli("enhance", source, "-o", tmp_path / "out", "--dicom", "--method", "zero-filled").code == 0
    with serve_destination() as (address, datasets):
        assert run_cli("send", tmp_path, "--to", address).code == 0
        assert "no DICOM series of ksurf" in run_cli("send", source, "--to", address).err
    assert len(datasets) == INSTANCE_COUNT
    assert "accepts no connection" in run_cli("send", tmp_path, "--to", address).err
