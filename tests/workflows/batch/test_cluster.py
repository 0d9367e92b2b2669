"""Batches on a Dask cluster on the loopback interface."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import nibabel as nib
import numpy as np
import pytest

from ksurf import KsurfError
from ksurf.workflows.batch.bids_dataset import find_jobs
from ksurf.workflows.batch.cluster import run_on_cluster
from ksurf.workflows.batch.jobs import BatchConfig
from tests.outputs.helpers import read_quality_table
from tests.waiting import wait_until
from tests.workflows.batch.helpers import create_dataset

distributed = pytest.importorskip("distributed")

TIMEOUT = 120
LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
# Worker preload: run `action` before a scan is read. `marker` exists once a worker has reached that scan.
BEFORE_READ = """
import os, pathlib, time
from ksurf.workflows.batch import cluster_tasks
marker = pathlib.Path(MARKER_PATH)
def read_after_action(job, read_scans=cluster_tasks.read_scans):
    if job.source.name.startswith("sub-0"):
        is_first_attempt = not marker.exists()
        marker.touch()
        {action}
    return read_scans(job)
cluster_tasks.read_scans = read_after_action
"""
BLOCK_ON_READ = BEFORE_READ.format(action=f"time.sleep({TIMEOUT})")
REPLACE_MODEL = """
import types
from ksurf.workflows.batch.worker import Worker
Worker.model = types.SimpleNamespace(sha256="other")
"""


class Cluster:
    """A scheduler, workers that are never restarted, and a BIDS data set of three scans."""

    def __init__(self, directory, stack):
        self.directory = directory
        self.stack = stack
        self.dataset = create_dataset(directory / "raw", [f"sub-{i}/anat/sub-{i}_T1w.nii.gz" for i in range(3)])
        self.output_directory = directory / "derivatives"
        scheduler_file = directory / "scheduler.json"
        self.scheduler = self.start_process(
            "-m", "dask", "scheduler", "--port", "0", "--scheduler-file", scheduler_file, *LOOPBACK
        )
        wait_until(scheduler_file.exists, TIMEOUT)
        with distributed.Client(scheduler_file=str(scheduler_file), set_as_default=False, timeout=TIMEOUT) as client:
            self.address = client.scheduler.address

    def start_process(self, *arguments, stderr=subprocess.DEVNULL):
        process = subprocess.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL, stderr=stderr, text=True)
        self.stack.enter_context(process)
        self.stack.callback(process.kill)
        return process

    def connect_client(self):
        return distributed.Client(self.address, set_as_default=False, timeout=TIMEOUT)

    def start_workers(self, *preloads):
        for index, preload in enumerate(preloads):
            path = self.directory / f"preload_{index}.py"
            path.write_text(f"MARKER_PATH = {str(self.directory / 'marker')!r}\n{preload}")
            options = ["--no-nanny", "--nthreads", "2", "--preload", path, "--local-directory", self.directory]
            self.start_process("-m", "dask", "worker", self.address, *options, *LOOPBACK)
        with self.connect_client() as client:
            client.wait_for_workers(len(preloads), timeout=TIMEOUT)

    def get_arguments(self):
        options = ["--method", "zero-filled", "--scheduler", self.address]
        return ["bids", self.dataset, self.output_directory, "participant", *options]

    def start_blocked_command(self):
        """Start the command in a subprocess, and return it while a worker processes its first scan."""
        self.start_workers(BLOCK_ON_READ)
        command = self.start_process("-m", "ksurf", *self.get_arguments(), stderr=subprocess.PIPE)
        wait_until((self.directory / "marker").exists, TIMEOUT)
        return command

    def read_statuses(self):
        return {row["scan"][:5]: row["status"] for row in read_quality_table(self.output_directory)}

    def assert_cluster_fault(self, exit_code, stderr, message):
        assert exit_code == 1
        assert len(stderr.splitlines()) == 1, stderr
        assert message in stderr
        assert list(self.output_directory.rglob("*sub-*.*")) == []  # no result and no failure log


@pytest.fixture
def cluster(tmp_path):
    with ExitStack() as stack:
        yield Cluster(tmp_path, stack)


pytestmark = [pytest.mark.slow, pytest.mark.timeout(3 * TIMEOUT)]


def test_scan_that_kills_workers_fails_alone(run_cli, cluster):
    cluster.start_workers(*[BEFORE_READ.format(action="os._exit(9)")] * 2)
    command = run_cli(*cluster.get_arguments())
    assert command.code == 1
    assert "2 Dask workers exited" in command.err
    assert cluster.read_statuses() == {"sub-0": "failed", "sub-1": "done", "sub-2": "done"}


def test_single_worker_exit_gives_local_results(run_cli, cluster, tmp_path):
    cluster.start_workers(*[BEFORE_READ.format(action="if is_first_attempt: os._exit(9)")] * 2)
    assert run_cli(*cluster.get_arguments()).code == 0
    assert (tmp_path / "marker").exists()
    assert run_cli("bids", cluster.dataset, tmp_path / "local", "participant", "--method", "zero-filled").code == 0
    expected_paths = list((tmp_path / "local").rglob("*.nii.gz"))
    assert len(expected_paths) == 6
    for expected_path in expected_paths:
        actual_path = cluster.output_directory / expected_path.relative_to(tmp_path / "local")
        np.testing.assert_allclose(nib.load(actual_path).get_fdata(), nib.load(expected_path).get_fdata(), atol=1e-3)


@pytest.mark.parametrize(
    ("preload", "message"),
    [
        ("import ksurf\nksurf.__version__ = '0.0.1'", "has ksurf 0.0.1, not"),
        ("import sys\nsys.modules['ksurf'] = None", "cannot run ksurf (ModuleNotFoundError"),
        (REPLACE_MODEL, "another model"),
    ],
    ids=["version", "missing", "model"],
)
def test_incompatible_worker_is_cluster_fault(run_cli, cluster, preload, message):
    cluster.start_workers(preload)
    command = run_cli(*cluster.get_arguments())
    cluster.assert_cluster_fault(command.code, command.err, message)


def test_dead_scheduler_is_cluster_fault(cluster):
    command = cluster.start_blocked_command()
    cluster.scheduler.kill()
    stderr = command.communicate(timeout=TIMEOUT)[1]
    cluster.assert_cluster_fault(command.returncode, stderr, "was lost")


def test_cancelled_task_is_cluster_fault(cluster):
    command = cluster.start_blocked_command()
    with cluster.connect_client() as client:
        keys = [key for keys in client.processing().values() for key in keys]
        client.cancel([distributed.Future(key, client) for key in keys], force=True)
    stderr = command.communicate(timeout=TIMEOUT)[1]
    cluster.assert_cluster_fault(command.returncode, stderr, "cancelled a task")


def test_no_worker_requests_scale_up_then_times_out(cluster):
    jobs = find_jobs(cluster.dataset, cluster.output_directory)
    results = run_on_cluster(jobs, BatchConfig(method="zero-filled", worker_timeout=3), cluster.address)
    with cluster.connect_client() as client, ThreadPoolExecutor(1) as executor:
        first_result = executor.submit(next, results)
        wait_until(lambda: client.sync(client.scheduler.adaptive_target) > 0, TIMEOUT)
        with pytest.raises(KsurfError, match=r"no worker for 3 s.*`worker_timeout`"):
            first_result.result(timeout=TIMEOUT)
