"""`run --detach`: a run that outlives its terminal, as a Ray job or in the background here."""

import dataclasses
import importlib.metadata
import json
import os
import re
import secrets
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass

from ...runner.options import Options, dotenv, matrix_file
from ...runner.planning import plan
from ...runner.reading.units import listed
from ...scoring.errors import InputError
from ...scoring.results import Location
from ..keeper import ENDED, KEY, MODULE, STARTED
from .bundle import pack
from .dashboard import POLL_SECONDS, Dashboard
from .handover import variables_for
from .jobs import STOP_SECONDS, without_preamble
from .sealing import seal

PART_BYTES = 32 * 2**20
Say = Callable[[str], None]


@dataclass(frozen=True)
class Detached:
    out: str
    """The results folder."""
    address: str | None
    """What `status`, `logs` and `stop` need besides `out`: the dashboard, if the folder is on the head."""
    name: str
    """The Ray job's id, or the id of the process here."""
    exit_code: int | None
    """That of `quadrat run`, if it has ended already."""


def detach(matrix: Location, options: Options | None = None, say: Say = lambda _: None) -> Detached:
    """Start a run that goes on by itself, and return once it has its images and holds the results folder.

    Raises InputError, with the job's own words, if the run is refused. Ctrl-C until then stops the job.
    """
    options = options or Options()
    if options.address:
        with dotenv(matrix):
            return _submit(matrix, options, options.address, say)
    planned = plan(matrix, options)
    planned.refuse_obstacles()
    out = planned.out if "://" in planned.out else os.path.abspath(planned.out)
    command = [sys.executable, "-Pm", MODULE, "here", out, *_words(options, out), "--", os.fspath(matrix)]
    with dotenv(matrix), tempfile.TemporaryFile() as log:
        keeper = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True)
        try:
            code = _await_start(
                lambda: os.pread(log.fileno(), 2**24, 0).decode(errors="replace"),
                lambda: keeper.poll() is not None,
                say,
            )
        except KeyboardInterrupt:
            keeper.terminate()
            raise
    return Detached(out, None, f"process {keeper.pid}", code)


def _submit(matrix: Location, options: Options, address: str, say: Say) -> Detached:
    path = matrix_file(matrix).parent.resolve() / matrix_file(matrix).name
    with tempfile.TemporaryDirectory() as empty:  # only the job may be able to read the results
        planned = plan(path, dataclasses.replace(options, out=empty, address=None))
    out = _lasting(options.out)
    order = {
        "version": importlib.metadata.version("quadrat"),
        "matrix": str(path),
        "out": out,
        "words": [*_words(options, out), "--address=auto"],
        "variables": variables_for(planned, out),
    }
    payload, name = json.dumps(order).encode() + b"\n" + pack(planned), f"quadrat-{secrets.token_hex(8)}"
    starts, dashboard = range(0, len(payload), PART_BYTES), Dashboard(address)
    patience = {"RAY_JOB_STOP_WAIT_TIME_S": str(STOP_SECONDS)}  # or Ray kills it 3 seconds after a stop
    job = dashboard.submit(f"exec python -Pm {MODULE} job {name} {len(starts)}", out, patience)
    try:
        while not (key := re.search(re.escape(KEY) + r"(\w{64})", dashboard.log(job))):
            if dashboard.has_ended(job):
                raise InputError(f"the job did not start; has the head got Quadrat? {dashboard.message(job)[-1000:]}")
            time.sleep(POLL_SECONDS)
        for part, start in enumerate(starts):
            dashboard.upload(f"{name}-{part}.zip", seal(payload[start : start + PART_BYTES], key[1]))
        code = _await_start(lambda: without_preamble(dashboard.log(job)), lambda: dashboard.has_ended(job), say)
    except KeyboardInterrupt:
        dashboard.stop(job)
        raise
    return Detached(out, dashboard.url if out.startswith(("/", "file:")) else None, f"Ray job {job}", code)


def _lasting(location: Location | None) -> str:
    out = os.fspath(location or "").rstrip("/")
    if not ("://" in out or out.startswith("/")) or out.startswith("/tmp/ray/"):
        raise InputError(
            "results must outlive the job: give --out an object store's URL or an absolute path on the head"
        )
    if re.match(r"\w+://[^/]*:[^@]*@", out):
        raise InputError("--out must not hold a key, since Ray shows it; put the key in the environment")
    return out


def _words(options: Options, out: str) -> list[str]:
    given = {"out": out} | {name: getattr(options, name) for name in ("trials", "sandbox", "concurrency", "budget")}
    words = [f"--{name}={value}" for name, value in given.items() if value is not None]
    words += [f"--only={axis}={value}" for axis, values in options.only.items() for value in listed(values)]
    return words + ["--rehearse"] * options.rehearse


def _await_start(log: Callable[[], str], has_ended: Callable[[], bool], say: Say) -> int | None:
    """Relay the job's output until it is past its refusals. Returns its exit code if it has ended."""
    said = 0
    while True:
        is_over, lines = has_ended(), log().split("\n")[:-1]
        code = next((int(line.removeprefix(ENDED)) for line in lines if line.startswith(ENDED)), None)
        has_started = STARTED in lines
        lines = [line for line in lines if line != STARTED and not line.startswith(ENDED)]
        error_at = next((index for index, line in enumerate(lines) if line.startswith("error: ")), len(lines))
        for line in lines[said:error_at]:
            say(line)
        said = error_at
        if code in (0, 3) or (has_started and code is None):
            return code
        if code is not None or is_over:
            raise InputError("\n".join(lines[error_at:]).removeprefix("error: ") or "the job died as it started")
        time.sleep(POLL_SECONDS)
