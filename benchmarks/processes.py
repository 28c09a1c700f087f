"""Starts servers as processes of their own, on free loopback ports."""

import contextlib
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import psutil


class Server(NamedTuple):
    url: str
    process: psutil.Process

    def cpu_seconds(self):
        times = self.process.cpu_times()
        return times.user + times.system


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextlib.contextmanager
def start(port, *arguments):
    """Runs `python -m ARGUMENTS`, with its log going to a file as it would in service."""
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen([sys.executable, "-m", *map(str, arguments)], stderr=log)
        try:
            while not _listens(port):
                if process.poll() is not None:
                    log.seek(0)
                    raise SystemExit(log.read().decode())
                time.sleep(0.05)
            yield Server(f"http://127.0.0.1:{port}", psutil.Process(process.pid))
        finally:
            process.terminate()
            process.wait()


@contextlib.contextmanager
def start_proxy(settings):
    port = free_port()
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "config.toml")
        config.write_text(f"[server]\nport = {port}\nadmin_port = 0\n{settings}")
        with start(port, "reviewer_proxy", "serve", "--config", config) as server:
            yield server


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
