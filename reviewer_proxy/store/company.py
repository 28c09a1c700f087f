"""Tells whether other processes serve from the same store. A lone one can trust its memory."""

import fcntl
import mmap
import os

from reviewer_proxy.config import serving


class Company:
    """Each process locks a one-byte file beside the SQLite file, and one that is not first sets it.

    The byte is mapped into memory, since every request looks at it.
    """

    def __init__(self, settings: serving.Store) -> None:
        self._byte: mmap.mmap | bytes = b"\1"
        if not settings.is_sqlite:
            return
        file = os.open(f"{settings.path.resolve()}-proxies", os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            os.pwrite(file, b"\0", 0)
            fcntl.flock(file, fcntl.LOCK_SH)
        except BlockingIOError:
            fcntl.flock(file, fcntl.LOCK_SH)
            os.pwrite(file, b"\1", 0)
        self._byte = mmap.mmap(file, 1)  # It keeps the file open, and so the lock.
        os.close(file)

    def __bool__(self) -> bool:
        return bool(self._byte[0])

    def leave(self) -> None:
        self._byte = b"\1"
