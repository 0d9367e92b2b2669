"""An Orthanc server that a test starts, and calls on the loopback interface."""

import json
import socket
import subprocess
import urllib.request

from tests.waiting import wait_until

LOOPBACK = "127.0.0.1"


def find_free_port():
    with socket.create_server((LOOPBACK, 0)) as probe:
        return probe.getsockname()[1]


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex((LOOPBACK, port)) == 0


class Orthanc:
    """`settings` are added to its configuration. It keeps its data in `directory` across restarts."""

    def __init__(self, program, directory, **settings):
        self.program = program
        self.port = find_free_port()
        self.configuration_path = directory / "orthanc.json"
        self.process = None
        configuration = {
            "HttpPort": self.port,
            "RemoteAccessAllowed": False,
            "DicomServerEnabled": False,
            "Plugins": [],
            "StorageDirectory": str(directory),
            "IndexDirectory": str(directory),
            "SyncStorageArea": False,
        }
        self.configuration_path.write_text(json.dumps(configuration | settings))

    def start(self):
        self.process = subprocess.Popen([self.program, self.configuration_path], stderr=subprocess.DEVNULL)
        wait_until(lambda: is_listening(self.port), timeout=60)

    def stop(self):
        if self.process:
            self.process.kill()
            self.process.wait(timeout=30)

    def send_request(self, route, body=None):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"http://{LOOPBACK}:{self.port}/{route}", body, timeout=30) as response:
            return json.load(response)
