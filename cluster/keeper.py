"""The process of a detached run. It runs `quadrat run`, copies its output to the results, and passes on a stop.

python -m quadrat.cluster.keeper here OUT ARGUMENT...
python -m quadrat.cluster.keeper job NAME PARTS
"""

import contextlib
import importlib.metadata
import io
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence

from ..sandboxes.tar import tarfile
from ..scoring.errors import InputError
from ..scoring.storage.files import Files
from .detached.launcher_process import find_launcher

MODULE = "quadrat.cluster.keeper"
KEY, STARTED, ENDED = (f"[job] {words}" for words in ("public key ", "started", "ended with exit code "))
"""How the lines begin that the submitter looks for."""
RECEIVE_SECONDS = 600
STORE_SECONDS = 2


def latest_run(files: Files) -> str:
    """The name that its files in `jobs/` start with; empty if there is none."""
    return max(files.sizes("runs"), default="").removeprefix("runs/").removesuffix(".json")


class Keeper:
    def __init__(self, out: str, words: Sequence[str], is_ray_job: bool) -> None:
        self._files, self._is_stopping = Files(out), False
        self._earlier, self._run = latest_run(self._files), ""
        self._log, self._stored = b"", 0
        self._output = tempfile.TemporaryFile()  # noqa: SIM115  # unlike a pipe, it outlasts this process
        command = [sys.executable, "-uPm", "quadrat.cli.main", "run", *words]
        self._launcher = subprocess.Popen(command, stdout=self._output, stderr=self._output)
        signal.signal(signal.SIGTERM, lambda *_: self._stop(is_told=is_ray_job))  # Ray signals the launcher too

    def keep(self) -> int:
        read, stored_at = 0, 0.0
        while True:
            code = self._launcher.poll()
            self._say(news := os.pread(self._output.fileno(), os.fstat(self._output.fileno()).st_size - read, read))
            read += len(news)
            if code is not None:
                break
            if time.monotonic() - stored_at > (STORE_SECONDS if self._run else 0.5):
                stored_at = time.monotonic()
                with contextlib.suppress(OSError, InputError):  # the launcher reports a store that is out of reach
                    self._visit_results()
            time.sleep(0.1)
        self._say(f"{ENDED}{code}\n".encode())
        with contextlib.suppress(OSError, InputError):
            if not self._run and code != 2 and (run := latest_run(self._files)) != self._earlier:
                self._run = run
            self._store_log()
        return code

    def _visit_results(self) -> None:
        if not self._run:
            if (run := latest_run(self._files)) == self._earlier or not find_launcher(self._files, self._launcher.pid):
                return
            self._run = run
            try:
                self._store_log()  # before the submitter hears, so that `logs` finds it
            finally:
                self._say(f"{STARTED}\n".encode())
        if self._files.exists(f"jobs/{self._run}.stop"):
            self._stop()
        self._store_log()

    def _store_log(self) -> None:
        if self._run and (len(self._log) > self._stored or not self._stored):
            self._files.replace(f"jobs/{self._run}.log", self._log)
            self._stored = len(self._log)

    def _say(self, data: bytes) -> None:
        self._log += data
        with contextlib.suppress(OSError):
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()

    def _stop(self, is_told: bool = False) -> None:
        """Only once, since a second signal would cut the launcher's clean-up short."""
        if not (self._is_stopping or is_told):
            self._launcher.terminate()
        self._is_stopping = True


def _receive(name: str, parts: int) -> bytes:
    """Announce a new key, and take what the submitter seals with it out of Ray's store."""
    from ray._raylet import GcsClient  # pyright: ignore

    from .detached.sealing import Recipient

    recipient, store = Recipient(), GcsClient(address=os.environ["RAY_ADDRESS"])
    print(f"{KEY}{recipient.public_key}", flush=True)
    received, deadline = [], time.monotonic() + RECEIVE_SECONDS
    for key in (f"gcs://{name}-{part}.zip".encode() for part in range(parts)):
        while (sealed := store.internal_kv_get(key, None)) is None:
            if time.monotonic() > deadline:
                raise InputError("the matrix never arrived")
            time.sleep(0.1)
        store.internal_kv_del(key, False, None)
        received.append(recipient.unseal(sealed))
    return b"".join(received)


def _job(name: str, parts: int) -> int:
    head, _, bundle = _receive(name, parts).partition(b"\n")
    order = json.loads(head)
    if order["version"] != (version := importlib.metadata.version("quadrat")):
        raise InputError(f"the head has Quadrat {version} and this machine {order['version']}; install the same")
    for variable, value in order["variables"].items():
        os.environ.update({variable: value}) if value else os.environ.pop(variable, None)
    with tempfile.TemporaryDirectory(prefix="quadrat-job-") as root:
        with tarfile.open(fileobj=io.BytesIO(bundle)) as archive:
            archive.extractall(root, filter="tar")
        del bundle
        os.chdir(root + os.path.dirname(order["matrix"]))
        return Keeper(order["out"], [*order["words"], "--", os.path.basename(order["matrix"])], True).keep()


def main(mode: str, first: str, *rest: str) -> int:
    try:
        return _job(first, int(rest[0])) if mode == "job" else Keeper(first, rest, False).keep()
    except InputError as error:
        print(f"error: {error}\n{ENDED}2")
        return 2


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
