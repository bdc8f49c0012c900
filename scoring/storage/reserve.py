"""Disk space that is set aside, so that trials in flight can be journalled on a full disk."""

import contextlib
import errno
import os
import shutil
import threading

from .files import Files

RESERVE_BYTES = 64 * 2**20
LEAST_BYTES = 2**16
SLACK_BYTES = 2**13


def is_no_space(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


class Reserve:
    """It is given up a piece at a time, since whatever filled the disk would take the rest."""

    def __init__(self, files: Files) -> None:
        self.is_full = False
        self._files, self._path, self._turn = files, files.path("journal/.reserve"), threading.Lock()

    def fill(self) -> None:
        if not self._files.is_local:
            return
        self.release()
        size = max(LEAST_BYTES, min(RESERVE_BYTES, shutil.disk_usage(self._files.root).free // 4))
        with open(self._path, "wb") as file:
            if hasattr(os, "posix_fallocate"):
                os.posix_fallocate(file.fileno(), 0, size)
            else:
                file.write(bytes(size))

    def write(self, name: str, data: bytes) -> None:
        """Write a file for good, out of the reserve if need be."""
        while True:
            try:
                return self._files.replace(name, data, durable=True)
            except OSError as error:
                if not is_no_space(error) or not self._give(len(data) + SLACK_BYTES):
                    raise

    def release(self) -> None:
        if self._files.is_local:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(self._path)

    def _give(self, size: int) -> bool:
        self.is_full = True
        with self._turn, contextlib.suppress(FileNotFoundError):
            left = os.path.getsize(self._path)
            os.truncate(self._path, max(0, left - size))
            return left > 0
        return False
