"""Attempts' transcripts, archives and logs, on their way into the results folder."""

import contextlib
import os
import posixpath
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import Future
from typing import IO

from .files import Files
from .reserve import Reserve, is_no_space

SPOOL_BYTES = 2**15
MAX_PENDING = 256


def _is_archive(name: str) -> bool:
    """Part of a log is of use. Part of an archive would pass for the whole."""
    return name.endswith(".tar.zst")


class Artifacts:
    """Parts wait on disk. A file is synced or uploaded in the background once it is whole."""

    def __init__(self, files: Files, reserve: Reserve) -> None:
        self._files, self._reserve = files, reserve
        self._open: dict[str, dict[str, IO[bytes] | None]] = defaultdict(dict)
        self._pending: dict[str, list[Future[None]]] = defaultdict(list)
        self._dropped: dict[str, set[str]] = {}

    def add(self, attempt_id: str, name: str, data: bytes, last: bool) -> None:
        if name in self._dropped.get(attempt_id, ()):
            return
        own = self._open[attempt_id]
        try:
            if self._files.is_local:  # opened for each part, or thousands of trials would use up the descriptors
                path = self._draft(attempt_id, name)
                os.makedirs(os.path.dirname(path), exist_ok=True)
                with open(path, "ab" if name in own else "wb") as file:
                    own[name] = None
                    file.write(data)
            else:
                own[name] = spool = own.get(name) or tempfile.SpooledTemporaryFile(SPOOL_BYTES)  # noqa: SIM115
                spool.write(data)
                spool.flush()
        except OSError as error:
            self._drop(attempt_id, name, error)
            self._abandon(attempt_id, name)
        else:
            if last:
                self._finish(attempt_id, name)
        if not own:
            del self._open[attempt_id]

    def settle(self, attempt_ids: Iterable[str]) -> dict[str, str]:
        """Wait until these attempts' whole files are stored. For those that lack a part of their work, say which."""
        lacks = {}
        for attempt_id in attempt_ids:
            for upload in self._pending.pop(attempt_id, ()):
                upload.result()
            names = self._dropped.get(attempt_id, ())
            if work := sorted(name for name in names if _is_archive(name) or name == "transcript.jsonl"):
                lacks[attempt_id] = f"{', '.join(work)} (the disk was full)"
        return lacks

    def cut(self, attempt_id: str) -> None:
        """No more parts will come."""
        for name in list(self._open[attempt_id]):
            (self._abandon if _is_archive(name) else self._finish)(attempt_id, name)
        del self._open[attempt_id]

    def close(self) -> None:
        for attempt_id in list(self._open):
            self.cut(attempt_id)
        self.settle(list(self._pending))

    def _draft(self, attempt_id: str, name: str) -> str:
        folder, file = posixpath.split(f"artifacts/{attempt_id}/{name}")
        return self._files.path(f"{folder}/.{file}.draft" if _is_archive(name) else f"{folder}/{file}")

    def _drop(self, attempt_id: str, name: str, error: OSError) -> None:
        if not is_no_space(error):
            raise error
        self._reserve.is_full = True
        self._dropped.setdefault(attempt_id, set()).add(name)

    def _abandon(self, attempt_id: str, name: str) -> None:
        with contextlib.suppress(OSError):
            if spool := self._open[attempt_id].pop(name, None):
                spool.close()
            elif self._files.is_local:
                os.unlink(self._draft(attempt_id, name))

    def _finish(self, attempt_id: str, name: str) -> None:
        if len(self._pending) > MAX_PENDING:
            self.settle([next(iter(self._pending))])
        spool = self._open[attempt_id].pop(name)
        self._pending[attempt_id].append(self._files.pool.submit(self._store, attempt_id, name, spool))

    def _store(self, attempt_id: str, name: str, spool: IO[bytes] | None) -> None:
        target = f"artifacts/{attempt_id}/{name}"
        try:
            if spool:
                with spool, self._files.create(target) as file:
                    spool.seek(0)
                    shutil.copyfileobj(spool, file, 2**20)
            else:
                os.replace(self._draft(attempt_id, name), self._files.path(target))
                self._files.sync(target)
        except OSError as error:
            self._files.discard(target)  # pyarrow cannot abort an upload: closing it stores what there is
            self._drop(attempt_id, name, error)
