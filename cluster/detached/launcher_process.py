"""Finding the process on this machine that writes to a results folder: the one with the folder's lock open."""

import contextlib
import os

import psutil

from ...scoring.storage.files import Files
from ...scoring.storage.lock import CLAIMS, LOCK, pulse


def find_launcher(files: Files, pid: int | None = None) -> psutil.Process | None:
    """With `pid`, only that process is asked."""
    locks = [files.path(LOCK)] if files.is_local else map(pulse, files.sizes(CLAIMS))
    paths, found = {os.path.realpath(lock) for lock in locks}, []
    for each in [pid] if pid else psutil.pids():
        with contextlib.suppress(psutil.Error):
            process = psutil.Process(each)
            if any(file.path in paths and getattr(file, "mode", "a") != "r" for file in process.open_files()):
                found.append(process)
    return found[0] if len(found) == 1 else None  # a second one is only trying the lock
