"""Starts servers as processes of their own, on free loopback ports."""

import contextlib
import os
import socket
import subprocess
import tempfile
import time
from typing import NamedTuple

import psutil


class Server(NamedTuple):
    url: str
    process: psutil.Process
    #: When it was started, by `time.perf_counter`.
    started: float

    def cpu_seconds(self):
        times = self.process.cpu_times()
        return times.user + times.system


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextlib.contextmanager
def start(port, *command, **environment):
    """Runs a command, with its log going to a file as it would in service."""
    with tempfile.TemporaryFile() as log:
        started = time.perf_counter()
        process = subprocess.Popen(
            list(map(str, command)), stdout=log, stderr=log, env=os.environ | environment
        )
        try:
            while not _listens(port):
                if process.poll() is not None:
                    log.seek(0)
                    raise SystemExit(log.read().decode())
                time.sleep(0.01)
            yield Server(f"http://127.0.0.1:{port}", psutil.Process(process.pid), started)
        finally:
            process.terminate()
            process.wait()


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
