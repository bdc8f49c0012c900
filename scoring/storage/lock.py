"""Who may write to a results folder: a kernel lock on a disk, a lease in an object store."""

import contextlib
import fcntl
import json
import os
import random
import re
import secrets
import tempfile
import threading
import time
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from ..errors import InputError
from .files import Files

LOCK, REPAIR, CLAIMS = "journal/.lock", "journal/.repair", "journal/writers"
BEAT_SECONDS = 5
LEASE_SECONDS = 30


class Busy(InputError):
    """Another launcher is writing to the folder."""


class Usurped(InputError):
    """Another launcher has taken the folder over."""


def has_writer(location: str | os.PathLike[str]) -> bool:
    """Whether a live launcher holds the folder."""
    files = Files(location)
    if files.is_local:
        return bool(_is_locked(files.path(LOCK))) and not _is_locked(files.path(REPAIR))
    return any(claim.is_live and not claim.repairing for claim in _newest_claims(files))


def acquire(files: Files, wait: float, repairing: bool) -> "DiskLock | Lease":
    """A reader that is `repairing` never displaces a launcher, and a launcher waits for it however long it takes."""
    try:
        return (DiskLock if files.is_local else Lease)(files, time.monotonic() + wait, repairing)
    except OSError as error:
        raise InputError(f"{files.location}: cannot write results there: {error.strerror or error}") from None


def _busy(files: Files) -> Busy:
    return Busy(f"{files.location}: another run is writing there; wait for it or stop it")


def _lock(path: str | Path, flags: int = fcntl.LOCK_NB) -> IO[bytes] | None:
    """The kernel frees the lock when the file is closed or its process dies."""
    file = open(path, "ab")  # noqa: SIM115
    try:
        fcntl.flock(file, fcntl.LOCK_EX | flags)
    except BlockingIOError:
        return file.close()
    return file


def _is_locked(path: str | Path) -> bool | None:
    """None if there is no such file."""
    try:
        with open(path, "rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError) or None
    return False


class DiskLock:
    epoch, took_over = 0, False

    def __init__(self, files: Files, deadline: float, repairing: bool) -> None:
        os.makedirs(files.path("journal"), exist_ok=True)
        while not (held := _lock(files.path(LOCK))):
            if not repairing and _is_locked(files.path(REPAIR)):
                deadline = max(deadline, time.monotonic() + 1)
            if time.monotonic() >= deadline:
                raise _busy(files)
            time.sleep(0.05)
        self._held = held, _lock(files.path(REPAIR), flags=0) if repairing else None

    def check(self) -> None:
        """This lock cannot be lost."""

    def release(self) -> None:
        for file in filter(None, self._held):
            file.close()


def pulse(name: str) -> Path:
    """A file that a claim's holder keeps locked, so that its own machine sees its death at once."""
    return Path(tempfile.gettempdir(), f"quadrat-writer-{Path(name).stem}")


def _epochs(files: Files) -> dict[str, int]:
    matches = (re.fullmatch(rf"{CLAIMS}/(\d+)-\w+\.json", name) for name in files.sizes(CLAIMS))
    return {match[0]: int(match[1]) for match in matches if match}


@dataclass(frozen=True)
class _Claim:
    name: str
    epoch: int
    at: float
    repairing: bool
    released: bool

    @property
    def is_gone(self) -> bool:
        """For certain, unlike one that is only silent."""
        return self.released or _is_locked(pulse(self.name)) is False

    @property
    def is_live(self) -> bool:
        return not self.is_gone and (bool(_is_locked(pulse(self.name))) or time.time() - self.at < LEASE_SECONDS)


def _newest_claims(files: Files) -> list[_Claim]:
    while True:
        epochs = _epochs(files)
        newest = [(name, epoch) for name, epoch in epochs.items() if epoch == max(epochs.values())]
        with contextlib.suppress(FileNotFoundError):  # withdrawn meanwhile
            return [_Claim(name, epoch, **files.read_json(name)) for name, epoch in newest]


class Lease:
    """The highest epoch holds the folder. A claimant writes and then lists, so of two at once one sees the other."""

    def __init__(self, files: Files, deadline: float, repairing: bool) -> None:
        self._files, self._repairing = files, repairing
        self._ended, self._turn, self._usurped = threading.Event(), threading.Lock(), False
        while not self._claim(self._await_vacancy(deadline)):
            time.sleep(random.uniform(0.05, 0.5))
        threading.Thread(target=self._keep, name="quadrat-lease", daemon=True).start()

    def check(self) -> None:
        """Raise Usurped if the folder is lost. It makes no request while the lease is fresh."""
        if not self._usurped and time.time() - self._confirmed > LEASE_SECONDS / 2:
            self._beat()
        if self._usurped:
            raise Usurped(f"{self._files.location}: another run took over while this one was out of touch")

    def release(self) -> None:
        self._ended.set()
        with self._turn, contextlib.suppress(OSError):
            self._write(released=True)
        self._drop_pulse()

    def _await_vacancy(self, deadline: float) -> list[_Claim]:
        first = claims = _newest_claims(self._files)
        if self._repairing and not all(claim.is_gone for claim in claims):
            raise _busy(self._files)
        while live := [claim for claim in claims if claim.is_live]:
            # One on another machine may be dead: only its next heartbeat, or the lease's end, tells.
            proven = (each for each in live if each not in first or _is_locked(pulse(each.name)))
            if time.monotonic() >= deadline and any(not each.repairing for each in proven):
                raise _busy(self._files)
            time.sleep(0.25)
            claims = _newest_claims(self._files)
        return claims

    def _claim(self, before: list[_Claim]) -> bool:
        self.epoch = before[0].epoch + 1 if before else 1
        self.took_over = not all(claim.is_gone for claim in before)
        self._name, self._confirmed = f"{CLAIMS}/{self.epoch:07d}-{secrets.token_hex(8)}.json", time.time()
        self._pulse = _lock(pulse(self._name))
        try:
            self._write()
            others = {name: epoch for name, epoch in _epochs(self._files).items() if name != self._name}
        except BaseException:
            self._drop_pulse()
            raise
        if any(epoch >= self.epoch for epoch in others.values()):
            self._files.discard(self._name)
            self._drop_pulse()
            return False
        for name in others:
            self._files.discard(name)
            with contextlib.suppress(OSError):
                pulse(name).unlink()
        return True

    def _drop_pulse(self) -> None:
        pulse(self._name).unlink(missing_ok=True)
        if self._pulse:
            self._pulse.close()

    def _write(self, released: bool = False) -> None:
        claim = {"at": time.time(), "repairing": self._repairing, "released": released}
        self._files.replace(self._name, json.dumps(claim).encode())

    def _beat(self) -> None:
        with self._turn:
            if not self._ended.is_set():
                began = time.time()
                self._write()
                self._usurped |= max(_epochs(self._files).values(), default=0) > self.epoch
                self._confirmed = began

    def _keep(self) -> None:
        while not self._ended.wait(BEAT_SECONDS) and not self._usurped:
            with contextlib.suppress(OSError):  # `check` raises once the lease is in doubt
                self._beat()
