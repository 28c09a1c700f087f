"""Tells whether other processes serve from the same store. A lone one can trust its memory."""

import fcntl
import os

from reviewer_proxy.config import serving


class Company:
    """Each process locks a file beside the SQLite file, and one that is not first marks it."""

    def __init__(self, settings: serving.Store) -> None:
        self._file = None
        if settings.is_sqlite:
            flags = os.O_WRONLY | os.O_CREAT
            self._file = os.open(f"{settings.path.resolve()}-proxies", flags, 0o600)
            try:
                fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                os.ftruncate(self._file, 0)
                fcntl.flock(self._file, fcntl.LOCK_SH)
            except BlockingIOError:
                fcntl.flock(self._file, fcntl.LOCK_SH)
                os.ftruncate(self._file, 1)

    def __bool__(self) -> bool:
        return self._file is None or os.lseek(self._file, 0, os.SEEK_END) > 0

    def leave(self) -> None:
        file, self._file = self._file, None
        if file is not None:
            os.close(file)
