"""The store of the outage benchmark, and the ways in which it is made to fail."""

import asyncio
import contextlib
import os
import resource
import sqlite3
import subprocess

import psutil

from reviewer_proxy.store.database import TIMEOUT_SECONDS
from tests.postgres import Postgres


class PostgresStore:
    def __init__(self, server):
        self._server = server
        self.url = server.new_database()
        #: How often a full disk ended the server.
        self.revivals = 0

    def outages(self, seconds):
        """The name, the fault and the length of each."""
        yield "database stopped", lambda: self._stopped("fast"), seconds
        yield "database crashed", lambda: self._stopped("immediate"), seconds

    def writers(self, replicas):
        with contextlib.suppress(FileNotFoundError, psutil.NoSuchProcess):
            pid = (self._server.folder / "data/postmaster.pid").read_text().split()[0]
            leader = psutil.Process(int(pid))
            return [leader, *leader.children()]
        return []

    async def revive(self):
        """PostgreSQL exits if it has no room to recover in. A supervisor would start it again."""
        await asyncio.sleep(0.2)
        if not self.writers(()):
            self.revivals += 1
            await asyncio.to_thread(self._server.start)

    @contextlib.asynccontextmanager
    async def _stopped(self, mode):
        await asyncio.to_thread(self._server.stop, mode)
        try:
            yield
        finally:
            await asyncio.to_thread(self._server.start)


class SqliteStore:
    revivals = 0

    def __init__(self, path):
        self._path = path
        self.url = f"sqlite:///{path}"

    def outages(self, seconds):
        """It has no server to stop, so it is locked for longer than a proxy will wait."""
        yield "database locked", self._locked, TIMEOUT_SECONDS + seconds

    def writers(self, replicas):
        return [psutil.Process(each.process.pid) for each in replicas]

    async def revive(self):
        pass

    @contextlib.asynccontextmanager
    async def _locked(self):
        connection = sqlite3.connect(self._path, timeout=60, check_same_thread=False)
        with contextlib.closing(connection):
            await asyncio.to_thread(connection.execute, "BEGIN IMMEDIATE")
            yield


@contextlib.contextmanager
def open_store(kind, folder):
    if kind == "sqlite":
        yield SqliteStore(folder / "store.db")
    else:
        with Postgres("max_wal_size=64MB", "min_wal_size=32MB", parent=folder) as server:
            yield PostgresStore(server)


class Disk:
    """A tmpfs to fill. Where none may be mounted, the store's writers get a file size limit."""

    def __init__(self, folder, mebibytes, may_mount):
        self.folder = folder
        folder.mkdir()
        mount = ("mount", "-t", "tmpfs", "-o", f"size={mebibytes}m", "tmpfs", folder)
        self._is_mounted = may_mount and not subprocess.run(mount, capture_output=True).returncode
        self.method = f"a tmpfs of {mebibytes} MiB" if self._is_mounted else "RLIMIT_FSIZE"

    def close(self):
        if self._is_mounted:
            subprocess.run(("umount", self.folder), check=True)

    @contextlib.asynccontextmanager
    async def full(self, store, replicas):
        try:
            with self._filled() if self._is_mounted else _limited(store, replicas):
                yield
        finally:
            await store.revive()

    @contextlib.contextmanager
    def _filled(self):
        path = self.folder / "ballast"

        async def fill():
            # Again and again, since the database frees some room itself.
            with path.open("wb") as ballast:
                while True:
                    disk, size = os.statvfs(self.folder), path.stat().st_size
                    with contextlib.suppress(OSError):
                        room = min(disk.f_bavail * disk.f_frsize, 2**25)
                        os.posix_fallocate(ballast.fileno(), size, room)
                    await asyncio.sleep(0.01)

        filling = asyncio.create_task(fill())
        try:
            yield
        finally:
            filling.cancel()
            path.unlink(missing_ok=True)


@contextlib.contextmanager
def _limited(store, replicas):
    soft, hard = resource.getrlimit(resource.RLIMIT_FSIZE)

    def limit(size):
        for process in store.writers(replicas):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.rlimit(resource.RLIMIT_FSIZE, (size, hard))

    try:
        limit(0)
    except psutil.AccessDenied:
        # Under root, PostgreSQL runs as another user, and limiting that takes a capability.
        raise SystemExit("cannot limit the database's file size; do not run as root") from None
    try:
        yield
    finally:
        limit(soft)
