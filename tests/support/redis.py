"""A real Redis of the tests' own, on loopback."""

import socket
import subprocess

from tests.support.environment import eventually, free_port, program


class Redis:
    def __init__(self, folder):
        self._port = free_port()
        self.url = f"redis://127.0.0.1:{self._port}"
        command = [program("redis-server"), "--bind", "127.0.0.1", "--port", str(self._port), "--save", ""]
        self._process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
        eventually(self._listens)

    def _listens(self):
        assert self._process.poll() is None, "redis-server did not start"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self._port)) == 0

    def close(self):
        self._process.terminate()
        self._process.wait()
