"""Sandboxes on Modal. Its SDK is slow to import, so only what talks to the service imports it."""

import asyncio
import contextlib
import itertools
import json
import math
import os
import re
import tempfile
import tomllib
import uuid
from collections.abc import AsyncIterator, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .backend import Backend, Image, Lease, Spec
from .errors import Full, OutOfMemory, Refused, SandboxError, Unavailable
from .folder import cache_folder
from .image_config import dockerfile, image_config, instructions
from .network import Network
from .tar import tarfile
from .tethered import Tethered, tethered_command
from .toolbox import PYTHON, PYTHON_PROBE, Toolbox, add_to

if TYPE_CHECKING:
    import modal
    from modal.container_process import ContainerProcess

APP = "quadrat"
BUILDER = "2026.10"  # those up to 2024.10 need Python in an image, and install packages into it
LOGIN = "token_id", "token_secret", "access_token", "environment", "server_url"
MAX_LIFETIME = 24 * 3600
IDLE_SECONDS = 25
"""How long a sandbox outlives its guest, which ends 90 seconds after it last heard from its owner."""
CREATE_SECONDS = 120
CALL_SECONDS = 30
IDLE = "/bin/sh", "-c", r"while :; do s\leep 86400; done"  # spelled so that an agent's `pkill -f sleep` spares it
NOT_FROM_THE_IMAGE = r"MODAL_.*|\w+_NUM_THREADS=.*|HOSTNAME=.*|HOME=/root|PYTHONPATH=/pkg/:/root/?"


@contextlib.contextmanager
def modal_errors() -> Iterator[None]:
    from grpclib.exceptions import GRPCError, StreamTerminatedError
    from modal import exception

    try:
        yield
    except (exception.AuthError, exception.PermissionDeniedError) as error:
        raise Refused(f"Modal does not accept the login in MODAL_TOKEN_ID or ~/.modal.toml: {error}") from error
    except (exception.Error, GRPCError, StreamTerminatedError, ConnectionError) as error:
        raise (Refused if _is_broke(error) else SandboxError)(f"Modal: {error}") from error


async def why_ended(sandbox: "modal.Sandbox", is_starting: bool = False) -> SandboxError | None:
    from modal.exception import NotFoundError

    try:
        status = await sandbox.status.aio()
    except NotFoundError:
        return SandboxError("Modal no longer knows the sandbox")
    if not status.termination_reason:
        return None
    # Not memory_contention: with the request equal to the limit, that is the host's trouble.
    later = {"memory_limit": OutOfMemory, "memory_thrashing": OutOfMemory}
    kinds = {"spend_limit": Refused} | ({"scheduling_timeout": Full} if is_starting else later)
    reason = f"Modal ended the sandbox: {status.termination_reason_name}. {status.message or ''}"
    return kinds.get(status.termination_reason.value, SandboxError)(reason.strip())


async def terminate(sandbox: "modal.Sandbox") -> None:
    from modal.exception import NotFoundError

    with modal_errors():
        try:
            with contextlib.suppress(NotFoundError):
                await sandbox.terminate.aio()
        finally:
            await sandbox.detach.aio()


class ModalLease(Tethered):
    """There is nothing to renew: a running command keeps Modal's idle timer from ending the sandbox."""

    def __init__(self, sandbox: "modal.Sandbox", process: "ContainerProcess[bytes]") -> None:
        super().__init__()
        self._sandbox, self._process = sandbox, process

    async def output(self) -> AsyncIterator[bytes]:
        yield b""
        async for data in self._process.stdout:  # goes on from the offset that it had reached
            yield data

    async def send(self, lines: bytes) -> None:
        async with asyncio.timeout(CALL_SECONDS):
            await self._process.stdin.drain.aio()  # what a failed call left is sent as it was, at the same offset
            self._process.stdin.write(lines)
            await self._process.stdin.drain.aio()

    async def ending(self) -> SandboxError | None:
        if reason := await why_ended(self._sandbox):
            return reason
        if (code := await self._process.poll.aio()) is None:
            return None
        await asyncio.sleep(1)  # the command may have gone with its sandbox, before the status says so
        if reason := await why_ended(self._sandbox):
            return reason
        said = b""
        with contextlib.suppress(TimeoutError):
            said = await asyncio.wait_for(anext(aiter(self._process.stderr), b""), 2)
        return SandboxError(f"the guest ended with code {code}. {said[-1000:].decode(errors='replace')}".strip())

    async def set_network(self, policy: Network) -> None:
        with modal_errors():
            await self._sandbox.set_outbound_policy.aio(_outbound(policy))

    async def destroy(self) -> None:
        await terminate(self._sandbox)


class Modal(Backend):
    usd_per_hour = 0.00003942 * 3600 / 2, 0.00000667 * 3600  # Modal prices a physical core, which is two vCPUs
    creations_per_second = 5
    options = "registry_secret", "runtime"
    features, images_have_size = ("network policies",), False

    def __init__(self) -> None:
        self._app: modal.App | None = None
        self._images: dict[str, modal.Image] = {}
        self._connecting = asyncio.Lock()

    def variables(self) -> dict[str, str]:
        """The login as the SDK finds it: each key from the environment, or else from the active profile."""
        path = Path(os.environ.get("MODAL_CONFIG_PATH") or "~/.modal.toml").expanduser()
        try:
            profiles = tomllib.loads(path.read_text("utf-8-sig")) if path.is_file() else {}
            active = next((name for name, each in profiles.items() if each.get("active")), "default")
            profile = profiles.get(os.environ.get("MODAL_PROFILE") or active, {})
        except (OSError, ValueError, AttributeError) as error:
            raise Unavailable(f"cannot read {path}; mend it or run `modal token new`. {error}") from None
        found = {f"MODAL_{key.upper()}": os.environ.get(f"MODAL_{key.upper()}") or profile.get(key) for key in LOGIN}
        return {name: str(value) for name, value in found.items() if value}

    async def probe(self) -> str:
        login = self.variables()
        missing = [name for name in ("MODAL_TOKEN_ID", "MODAL_TOKEN_SECRET") if name not in login]
        if missing and "MODAL_ACCESS_TOKEN" not in login:
            raise Unavailable(f"there is no Modal login; set {' and '.join(missing)}, or run `modal token new`")
        return "a Modal login is set"

    def refusals(self, spec: Spec) -> list[str]:
        found = list(_unbuildable(spec))
        if spec.lifetime > MAX_LIFETIME:
            found.append("a modal sandbox lasts 24 hours at most, grading included; lower `limits.time`")
        if bare := [name for policy in spec.policies for name in policy.names if "." not in name.removeprefix("*.")]:
            found.append(f"modal's allow-list takes no name without a dot, such as {bare[0]}")
        if spec.options.get("runtime") not in (None, "gvisor", "vm"):
            found.append("modal's `runtime` is gvisor or vm")
        if (spec.memory_mb or 128) < 128 or (spec.cpus or 1) < 0.25:
            found.append("a modal sandbox has at least 0.25 CPUs and 128 MB; raise `cpus` or `memory`")
        return found

    def caveats(self, spec: Spec) -> list[str]:
        return list(_caveats(spec))

    async def find(self, spec: Spec) -> str | None:
        return spec.source

    async def prepare(self, spec: Spec) -> Image:
        """Modal keeps each layer under a hash of its content, so asking again builds nothing."""
        import modal

        with modal_errors():
            await self._connect()
            built = await self._base(spec)
            metadata: Any = built._get_metadata()  # the SDK has no public way to an image's ENTRYPOINT and WORKDIR
            base = modal.Image.from_id(built.object_id)  # a layer on `built` would read its folder again
            if metadata.entrypoint:  # Modal would run it as root, around the main process; `lease` runs it instead
                base = await self._build(base.entrypoint([]), spec)
            python, env = await self._look_inside(base, "python3")
            full, boxes = base, spec.toolboxes if python else (PYTHON, *spec.toolboxes)
            for box in boxes:
                full = await self._build(await _with_toolbox(full, box), spec)
            python = python or (await self._look_inside(full, f"{PYTHON.mount}/bin/python3"))[0]
        if not python:
            raise SandboxError(f"{spec.source} has no python3, and Quadrat's own needs glibc; add python3 to the image")
        written = image_config(dockerfile(spec))
        return Image(
            id=spec.source,
            python=python,
            toolboxes={box.mount: box.folder("x64").name for box in boxes},
            user=written.user,
            workdir=metadata.workdir if metadata.workdir not in ("", "/") else written.workdir,
            env=env,
            entrypoint=tuple(metadata.entrypoint),
            handle=full.object_id,
        )

    async def start(self, spec: Spec, image: Image, labels: Mapping[str, str]) -> Lease:
        return ModalLease(*await self._launch(spec, image.handle, labels, tethered_command(image.python)))

    async def leases(self, labels: Mapping[str, str]) -> dict[str, Mapping[str, str]]:
        import modal

        found: dict[str, Mapping[str, str]] = {}
        with modal_errors(), contextlib.suppress(modal.exception.NotFoundError):  # nothing has run here yet
            app = self._app or await modal.App.lookup.aio(APP)
            listed = [each async for each in modal.Sandbox.list.aio(app_id=app.app_id, tags=dict(labels))]
            tags = await asyncio.gather(*(each.get_tags.aio() for each in listed), return_exceptions=True)
            found = {each.object_id: its for each, its in zip(listed, tags, strict=True) if isinstance(its, dict)}
        return found

    async def end(self, lease_id: str) -> None:
        import modal

        await terminate(modal.Sandbox.from_id(lease_id))

    async def _connect(self) -> "modal.App":
        import modal

        async with self._connecting:
            if not self._app:
                await self.probe()
                os.environ.setdefault("MODAL_IMAGE_BUILDER_VERSION", BUILDER)
                self._app = await modal.App.lookup.aio(APP, create_if_missing=True)
        return self._app

    async def _launch(
        self, spec: Spec, handle: str, labels: Mapping[str, str], command: list[str]
    ) -> "tuple[modal.Sandbox, ContainerProcess[bytes]]":
        """A new sandbox, and a command that runs in it as root."""
        with modal_errors():
            sandbox = await self._create(spec, handle, labels)
            try:
                return sandbox, await sandbox.exec.aio(*command, workdir="/", text=False)
            except BaseException as error:
                reason = None
                with contextlib.suppress(Exception):
                    reason = await why_ended(sandbox, is_starting=True) if isinstance(error, Exception) else None
                with contextlib.suppress(SandboxError):
                    await terminate(sandbox)
                raise reason or error from None

    async def _create(self, spec: Spec, handle: str, labels: Mapping[str, str]) -> "modal.Sandbox":
        """The name is unique, so a request that is repeated makes no second sandbox, and a lost one can be found."""
        import modal
        from modal import exception

        app, name = await self._connect(), uuid.uuid4().hex
        cores, memory = (spec.cpus or self.default_size[0]) / 2, spec.memory_mb or self.default_size[1]
        try:
            async with asyncio.timeout(CREATE_SECONDS):  # told to retry later, the SDK would wait for ever
                return await modal.Sandbox.create.aio(
                    *IDLE,
                    app=app,
                    name=name,
                    tags=dict(labels),
                    image=self._images.setdefault(handle, modal.Image.from_id(handle)),
                    timeout=math.ceil(min(MAX_LIFETIME, 2 * spec.lifetime + 3600)),  # set-up and waits come on top
                    idle_timeout=IDLE_SECONDS,
                    cpu=(cores, cores),
                    memory=(memory, memory),
                    region=spec.region,
                    runtime=spec.options.get("runtime"),
                    block_network=spec.network == "none",
                    outbound_policy=_outbound(spec.first_policy) if spec.policies else None,
                )
        except (exception.Error, OSError) as error:
            with contextlib.suppress(exception.NotFoundError):  # an earlier try of the SDK's may have succeeded
                return await modal.Sandbox.from_name.aio(APP, name)
            if isinstance(error, exception.ResourceExhaustedError | TimeoutError) and not _is_broke(error):
                raise Full(f"Modal has no room for another sandbox. {error}".strip()) from None
            raise

    async def _base(self, spec: Spec) -> "modal.Image":
        import modal

        secret = modal.Secret.from_name(name) if (name := spec.options.get("registry_secret")) else None
        if not spec.context:
            try:
                return await self._build(modal.Image.from_registry(spec.source, secret), spec)
            except SandboxError as error:
                raise Unavailable(f"{error}\nFor a private image, set `sandbox.registry_secret`.") from None
        with tempfile.TemporaryDirectory() as folder:
            with tarfile.open(await asyncio.to_thread(spec.context.snapshot)) as tar:
                await asyncio.to_thread(tar.extractall, folder, filter="tar")
            path = Path(folder, "Dockerfile")
            image = modal.Image.from_dockerfile(path, context_dir=folder, ignore=[], registry_secret=secret)
            return await self._build(image, spec)

    async def _build(self, image: "modal.Image", spec: Spec) -> "modal.Image":
        from modal.exception import Error, ImageBuildError

        app, subject = await self._connect(), spec.context.path / "Dockerfile" if spec.context else spec.source
        try:
            return await asyncio.wait_for(image.build.aio(app), spec.build_timeout)
        except TimeoutError:
            raise SandboxError(f"cannot build {subject}: it took more than {spec.build_timeout:g} seconds") from None
        except ImageBuildError as error:
            log = ""
            with contextlib.suppress(Error):
                log = "".join([entry.message async for entry in image.logs.tail.aio(40)])
            raise SandboxError(f"cannot build {subject}: {error}\n{log}") from None

    async def _look_inside(self, image: "modal.Image", python: str) -> tuple[str, dict[str, str]]:
        """The interpreter's path if it can run the guest, and the image's ENV. It takes a sandbox, so it is kept."""
        kept = cache_folder("modal") / f"{image.object_id}.json"
        with contextlib.suppress(OSError, ValueError):
            path, env = json.loads(kept.read_text())
            return path, env
        script = 'printf "%s\\0" "$("$0" -ISc "$1")"; cat /proc/$$/environ'
        command, spec = ["/bin/sh", "-c", script, python, PYTHON_PROBE], Spec(network="none", lifetime=300)
        while True:  # the caller's deadline ends this
            try:
                sandbox, process = await self._launch(spec, image.object_id, {"quadrat.probe": "1"}, command)
                break
            except Full:
                await asyncio.sleep(2)
        try:
            output, code = await process.stdout.read.aio(), await process.wait.aio()
        finally:
            await terminate(sandbox)
        if code:
            raise SandboxError(f"cannot read the image's environment: /bin/sh ended with code {code}")
        path, *pairs = output.decode(errors="replace").split("\0")
        own = (each.partition("=") for each in pairs if each and not re.fullmatch(NOT_FROM_THE_IMAGE, each))
        env = {name: value for name, _, value in own}
        kept.write_text(json.dumps([path, env]))
        return path, env


def _outbound(policy: Network) -> "modal.OutboundPolicy":
    from modal import OutboundPolicy
    from modal import OutboundRoute as Route

    routes = [Route.tls(domains=policy.names)] if policy.names else []
    routes += [Route.ip(cidrs=policy.ranges)] if policy.ranges else []
    return OutboundPolicy(routes=[*routes, Route.any() if policy.mode == "public" else Route.any().block()])


def _is_broke(error: Exception) -> bool:
    """Modal has one status for a full account, too many requests and a spending limit."""
    return bool(re.search(r"(spend|billing).* limit", str(error), re.IGNORECASE))


def _unbuildable(spec: Spec) -> Iterator[str]:
    """What Modal's builder would fail on, or silently do otherwise than Docker."""
    user, stages = "root", 0
    for keyword, rest in instructions(dockerfile(spec)):
        line = rest.partition("\n")[0]
        step, sources = f"`{keyword} {line[:60]}`", " ".join(line.split()[:-1])
        if keyword in ("FROM", "USER"):
            user, stages = "root" if keyword == "FROM" else rest.partition(":")[0], stages + (keyword == "FROM")
        elif keyword == "RUN" and user not in ("root", "0"):
            yield f"modal builds as root, but {step} is for {user}; put USER last, and use `su {user} -c` for the step"
        elif keyword == "ADD" and "://" not in sources:
            yield f"modal's ADD takes only a URL, unlike {step}; use COPY, and `RUN tar` for an archive"
        elif keyword == "COPY" and "--from=" not in sources and re.search(r"\$|^\[|--exclude|--parents", sources):
            yield f"modal's COPY takes no variables, JSON list, --exclude or --parents, unlike {step}; name the files"
    if stages > 1 and spec.options.get("registry_secret"):
        yield "modal cannot use `registry_secret` for a Dockerfile with several stages; push the image and name it"
    if context := spec.context:
        for name in context.names:
            if (path := context.path / name).is_symlink():
                yield f"modal does not upload links as links, and {path} is one; make it with `RUN ln -s`"


def _caveats(spec: Spec) -> Iterator[str]:
    if spec.storage_mb:
        yield "modal does not enforce a task's storage_mb"
    if any(policy.names for policy in spec.policies):
        yield "on modal, a name in an allow-list opens only TLS on port 443"
    if spec.region:
        yield "modal charges more in a chosen region; set `cpu_usd_per_hour` and `gb_usd_per_hour` to match"
    if spec.image and not (spec.context or spec.users):
        yield "modal does not report a named image's USER, so commands run as root unless the task names a user"
    for keyword in sorted({"ONBUILD", "STOPSIGNAL", "VOLUME"} & dict(instructions(dockerfile(spec))).keys()):
        yield f"modal does not support {keyword} in a Dockerfile; remove it if the build fails"
    if context := spec.context:
        for name, following in itertools.pairwise((*context.names, "")):  # a folder's content comes right after it
            if name.endswith("/") and not following.startswith(name):
                yield f"modal does not upload the empty folder {context.path / name}; make it with `RUN mkdir`"


async def _with_toolbox(image: "modal.Image", box: Toolbox) -> "modal.Image":
    """It goes as an archive, since the SDK uploads a folder without its links."""
    folder = await box.fetch("x64")
    tar = cache_folder("modal") / f"{folder.name}.tar"
    if not tar.exists():
        await asyncio.to_thread(_pack, folder, tar)
    unpack = f"mkdir -p {box.mount} && tar -xf /toolbox.tar -C {box.mount} && rm /toolbox.tar"
    return image.add_local_file(tar, "/toolbox.tar", copy=True).dockerfile_commands(f"RUN {unpack}")


def _pack(folder: Path, tar: Path) -> None:
    with tempfile.TemporaryDirectory(dir=tar.parent) as scratch:
        with tarfile.open(Path(scratch, "tar"), "w") as archive:
            add_to(archive, folder, ".")
        Path(scratch, "tar").replace(tar)
