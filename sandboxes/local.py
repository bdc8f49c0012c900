"""Sandboxes on this machine's own programs, confined by bubblewrap."""

import asyncio
import contextlib
import functools
import glob
import json
import os
import shutil
import signal
import socket
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path

from .backend import DEFAULT_PATH, Backend, Image, Lease, Spec
from .channel import guest_command
from .errors import SandboxError, Unavailable
from .guest.frames import CHUNK
from .toolbox import PYTHON, architecture

SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64")
# Only what programs need of /etc: the rest can hold the host's environment and credentials.
SETTINGS = ("alternatives", "ld.so.cache", "fonts", "java*", "crypto-policies", "protocols", "services")
CAPABILITIES = ("DAC_OVERRIDE", "FOWNER", "NET_BIND_SERVICE", "SETPCAP", "LEASE")  # within its own namespace
DEFAULT_STORAGE_MB = 4096
LABELS = "QUADRAT_LABELS"


class Bubble(Lease):
    def __init__(
        self, process: subprocess.Popen[bytes], reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        self._process, self._reader, self._writer = process, reader, writer

    async def read(self) -> bytes:
        with contextlib.suppress(ConnectionError):
            if data := await self._reader.read(4 * CHUNK):
                return data
        assert self._process.stderr
        os.set_blocking(self._process.stderr.fileno(), False)
        reason = (self._process.stderr.read(1000) or b"").decode(errors="replace")
        raise SandboxError(f"the sandbox ended. {reason}".strip())

    async def write(self, data: bytes) -> None:
        self._writer.write(data)
        await self._writer.drain()

    async def end(self) -> None:
        self._writer.transport.abort()  # the guest exits, and the kernel ends its whole namespace
        for pause in (0.002 * 2**doubling for doubling in range(12)):
            await asyncio.sleep(pause)
            if self._process.poll() is not None:
                break
        else:
            os.killpg(self._process.pid, signal.SIGKILL)
        assert self._process.stderr
        self._process.stderr.close()


class Local(Backend):
    default_network, is_on_node, usd_per_hour = "none", True, (0, 0)
    images_have_size = False

    async def probe(self) -> str:
        if not shutil.which("bwrap"):
            raise Unavailable("the local sandbox needs Linux and bubblewrap (`apt install bubblewrap`)")
        trial = subprocess.run([*_confine(DEFAULT_STORAGE_MB), "true"], capture_output=True, text=True, check=False)
        if trial.returncode:
            raise Unavailable(f"bubblewrap needs unprivileged user namespaces: {trial.stderr.strip()}")
        return subprocess.check_output(["bwrap", "--version"], text=True).strip()

    def refusals(self, spec: Spec) -> list[str]:
        needs = {
            "an image of its own": spec.image or spec.context,
            "a network": spec.network == "public" and not spec.policies,
            "a user other than root": set(spec.users) - {"root", "0"},
            "a region": spec.region,
        }
        return [f"it needs {need}, which the local sandbox lacks; use docker" for need in needs if needs[need]]

    def caveats(self, spec: Spec) -> list[str]:
        unlimited = ["the local sandbox does not enforce CPU and memory limits"] if spec.cpus or spec.memory_mb else []
        return ["the local sandbox has no network and uses this machine's programs", *unlimited]

    async def find(self, spec: Spec) -> str | None:
        return "host"

    async def prepare(self, spec: Spec) -> Image:
        python = shutil.which("python3", path="/usr/bin:/bin")
        boxes = spec.toolboxes if python else (*spec.toolboxes, PYTHON)
        folders = {box.mount: await asyncio.to_thread(_expose, await box.fetch(architecture())) for box in boxes}
        path = DEFAULT_PATH if python else f"{DEFAULT_PATH}:{PYTHON.mount}/bin"
        python = python or f"{PYTHON.mount}/bin/python3"
        return Image("host", python, folders, env={"PATH": path, "LANG": "C.UTF-8"})

    async def start(self, spec: Spec, image: Image, labels: Mapping[str, str]) -> Lease:
        command = [
            *_confine(spec.storage_mb or DEFAULT_STORAGE_MB),
            "--setenv",
            LABELS,
            json.dumps(dict(labels)),
        ]
        for mount, folder in image.toolboxes.items():
            command += "--ro-bind", folder, mount
        ours, theirs = socket.socketpair()
        try:
            with theirs:
                process = subprocess.Popen(
                    command + guest_command(image.python),
                    stdin=theirs.fileno(),
                    stdout=theirs.fileno(),
                    stderr=subprocess.PIPE,
                    env={},
                    cwd="/",
                    start_new_session=True,
                )
        except OSError as error:
            ours.close()
            raise SandboxError(f"cannot start bubblewrap: {error}") from error
        return Bubble(process, *await asyncio.open_unix_connection(sock=ours, limit=4 * CHUNK))

    async def leases(self, labels: Mapping[str, str]) -> dict[str, Mapping[str, str]]:
        found: dict[str, Mapping[str, str]] = {}
        for process in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError, ValueError):
                words = (process / "cmdline").read_text().split("\0")
                theirs = json.loads(words[words.index(LABELS) + 1])
                if os.getpgid(int(process.name)) == int(process.name) and labels.items() <= theirs.items():
                    found[process.name] = theirs
        return found

    async def end(self, lease_id: str) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(int(lease_id), signal.SIGKILL)


@functools.cache
def _confine(storage_mb: int) -> tuple[str, ...]:
    """The command line up to the program: new namespaces, a root in memory, the system read-only."""
    command = [shutil.which("bwrap") or "bwrap"]
    sized = "--size" in subprocess.check_output([*command, "--help"], text=True)  # since bubblewrap 0.7
    if os.geteuid() == 0:  # the sandbox's root must not be the host's, who owns /dev/null and /proc
        command[:0] = shutil.which("setpriv") or "setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"
    command += [
        "--unshare-all",
        "--unshare-user",
        "--as-pid-1",
        "--uid",
        "0",
        "--gid",
        "0",
        "--hostname",
        "sandbox",
    ]
    command += ["--size", str(storage_mb * 2**20), "--tmpfs", "/"] if sized else []
    for capability in CAPABILITIES:
        command += "--cap-add", f"CAP_{capability}"
    for path in (*SYSTEM, *(path for name in SETTINGS for path in glob.glob(f"/etc/{name}"))):
        if path in SYSTEM and os.path.islink(path):
            command += "--symlink", os.readlink(path), path
        elif os.path.exists(path):
            command += "--ro-bind", path, path
    command += ["--proc", "/proc", "--dev", "/dev", "--dir", "/root", "--dir", "/tmp", "--dir", "/var/tmp"]
    return tuple(command)


def _expose(folder: Path) -> str:
    """A path to a toolbox that bubblewrap can reach, which under root's home it cannot."""
    if os.geteuid() != 0:
        return str(folder)
    public = Path("/var/cache/quadrat", folder.name)
    if not public.exists():
        public.parent.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=public.parent) as scratch, contextlib.suppress(FileExistsError):
            shutil.copytree(folder, Path(scratch, "copy"), symlinks=True).rename(public)
    return str(public)
