"""DCMTK's storescu sends a study to `ksurf serve dicom`, which forwards to an Orthanc that returns everything."""

import subprocess
import sys
from pathlib import Path

import pytest

import ksurf
from tests.orthanc import LOOPBACK, Orthanc, find_free_port
from tests.studies import DESCRIPTIONS, RESULT_SLICE_COUNT, create_study
from tests.waiting import wait_until
from tests.writers import save_slices

pytestmark = pytest.mark.external
TIMEOUT = 180
ROUTING_SCRIPT = "function OnStoredInstance(id) SendToModality(id, 'ksurf') end"
EXPECTED_SERIES = sorted(
    (f"{description} ksurf{suffix}, synthetic", RESULT_SLICE_COUNT)
    for description in DESCRIPTIONS.values()
    for suffix in ("", " uncertainty")
)


class Site:
    """The scanner, the node and the PACS."""

    def __init__(self, find_program, directory):
        self.storescu = Path(find_program("dcmdump")).with_name("storescu")  # pynetdicom installs a storescu too
        self.spool = directory / "spool"
        self.study_paths = sorted(save_slices(create_study(), directory / "study").glob("IM*"))
        self.node_port, self.pacs_port = find_free_port(), find_free_port()
        self.node = None
        (directory / "routing.lua").write_text(ROUTING_SCRIPT)
        self.orthanc = Orthanc(
            find_program("Orthanc"),
            directory,
            DicomServerEnabled=True,
            DicomPort=self.pacs_port,
            DicomModalities={"ksurf": ["KSURF", LOOPBACK, self.node_port]},
            LuaScripts=[str(directory / "routing.lua")],
            JobsHistorySize=1000,
        )

    def start_node(self):
        options = f"--port {self.node_port} --forward ORTHANC@{LOOPBACK}:{self.pacs_port} --quiet-period 2 --threads 1"
        command = [sys.executable, "-m", "ksurf", "serve", "dicom", "-o", self.spool, *options.split()]
        self.node = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        self.wait_for_log(f"{LOOPBACK}:{self.node_port}")

    def kill_node(self):
        self.node.kill()
        self.node.communicate()

    def wait_for_log(self, text):
        assert any(text in line for line in self.node.stdout), f"the node ended without logging {text!r}"

    def start_sending(self):
        command = [self.storescu, "-aec", "KSURF", LOOPBACK, str(self.node_port), *self.study_paths]
        return subprocess.Popen(command, stderr=subprocess.DEVNULL)

    def list_series(self):
        series = self.orthanc.send_request("series?expand")
        return sorted((item["MainDicomTags"]["SeriesDescription"], len(item["Instances"])) for item in series)

    def assert_results_arrive_once(self):
        wait_until(lambda: self.list_series() == EXPECTED_SERIES, TIMEOUT)
        wait_until(lambda: self.orthanc.send_request("jobs") and not self.has_pending_jobs(), TIMEOUT)
        assert "Success" in self.list_job_states()
        assert len(list((self.spool / "incoming").rglob("*.dcm"))) == len(self.study_paths)
        self.node.terminate()
        self.node.communicate(timeout=TIMEOUT)
        assert self.node.returncode == 0
        assert not any((self.spool / "outbox").iterdir())
        assert self.list_series() == EXPECTED_SERIES

    def list_job_states(self):
        return {job["State"] for job in self.orthanc.send_request("jobs?expand")}

    def has_pending_jobs(self):
        return bool(self.list_job_states() & {"Pending", "Running"})


@pytest.fixture
def site(find_program, tmp_path):
    site = Site(find_program, tmp_path)
    yield site
    site.orthanc.stop()
    if site.node and site.node.returncode is None:
        site.kill_node()


def test_study_arrives_once(site):
    site.orthanc.start()
    site.start_node()
    with pytest.raises(ksurf.KsurfError, match="another"), ksurf.serve_dicom(0, site.spool):
        pass
    assert site.start_sending().wait(TIMEOUT) == 0
    site.assert_results_arrive_once()


def test_study_arrives_once_despite_kills_and_an_outage(site):
    site.start_node()
    sender = site.start_sending()
    wait_until(lambda: any((site.spool / "incoming").rglob("*.dcm")), TIMEOUT)
    site.kill_node()
    assert sender.wait(TIMEOUT) != 0

    site.start_node()
    assert site.start_sending().wait(TIMEOUT) == 0
    site.wait_for_log("started")
    site.kill_node()

    site.start_node()
    site.wait_for_log("next attempt")
    site.orthanc.start()
    wait_until(site.list_series, TIMEOUT)
    site.kill_node()
    assert site.list_series() != EXPECTED_SERIES

    site.start_node()
    site.assert_results_arrive_once()
