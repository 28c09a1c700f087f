"""Runs several proxies on the same two sockets, and replaces any that dies."""

import multiprocessing
import multiprocessing.connection
import os
import signal
import tempfile
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess

import uvloop

from reviewer_proxy.config.settings import Config
from reviewer_proxy.core.errors import SetupError
from reviewer_proxy.core.log import get_logger
from reviewer_proxy.reviewers import skip_cels_command_line
from reviewer_proxy.server.app import STOP_SIGNALS, Sockets, serve
from reviewer_proxy.store.database import open_database
from reviewer_proxy.store.records import PeerDetector
from reviewer_proxy.telemetry.logs import configure_logs
from reviewer_proxy.telemetry.metrics import SHARED_FOLDER

_SPAWN = multiprocessing.get_context("spawn")


def supervise(config: Config, read_again: Callable[[], Config], count: int) -> None:
    _refuse_stdio_servers(config)
    stores = [config.store.of(tenant) for tenant in config.tenants]
    for store in stores:
        open_database(store).dispose()
    # So that not even the first worker thinks itself alone.
    presence = list(map(PeerDetector, stores))
    sockets, workers = Sockets.of(config.server), list[BaseProcess]()
    is_stopping = False

    def pass_on(number: int, _: object) -> None:
        nonlocal is_stopping
        is_stopping = is_stopping or number in STOP_SIGNALS
        for worker in workers:
            if worker.pid and worker.is_alive():
                os.kill(worker.pid, number)

    for number in (*STOP_SIGNALS, signal.SIGHUP):
        signal.signal(number, pass_on)
    with tempfile.TemporaryDirectory(prefix="reviewer-proxy-metrics-") as folder:
        os.environ[SHARED_FOLDER] = folder
        try:
            while len(workers) < count and not is_stopping:
                workers.append(_start(read_again, sockets))
            while not is_stopping:
                multiprocessing.connection.wait([each.sentinel for each in workers], timeout=1)
                workers[:] = [each for each in workers if each.is_alive()]
                if len(workers) < count and not is_stopping:
                    workers += _replacement(read_again, sockets)
        finally:
            for each in sockets:  # Or connections would go on being taken, and never answered.
                each.close()
            pass_on(signal.SIGTERM, None)
            for worker in workers:
                worker.join()
            presence.clear()


def _replacement(read_again: Callable[[], Config], sockets: Sockets) -> list[BaseProcess]:
    get_logger().warning("a worker died; starting another")
    try:
        return [_start(read_again, sockets)]
    except SetupError as error:
        get_logger().error("a worker cannot start", cause=str(error))
        time.sleep(1)
        return []


def _start(read_again: Callable[[], Config], sockets: Sockets) -> BaseProcess:
    """Returns once it serves."""
    ours, theirs = _SPAWN.Pipe(duplex=False)
    worker = _SPAWN.Process(target=_work, args=(read_again, sockets, theirs))
    with ours:
        with theirs:
            worker.start()
        try:
            problem = ours.recv()
        except EOFError:
            problem = "a worker ended as it started"
    if problem:
        worker.join()
        raise SetupError(problem)
    return worker


def _work(read: Callable[[], Config], sockets: Sockets, report: Connection) -> None:
    def read_again() -> Config:
        return _refuse_stdio_servers(read())

    try:
        config = read_again()
        configure_logs(config.log)
        skip_cels_command_line()
        uvloop.run(serve(config, read_again, sockets, lambda: report.send("")))
    except SetupError as error:
        report.send(str(error))


def _refuse_stdio_servers(config: Config) -> Config:
    for name, server in config.mcp.items():
        if server.command:
            raise SetupError(
                f"mcp.{name} has a command, whose processes only one worker could reach; "
                "serve it from a proxy without --workers"
            )
    return config
