"""Sandboxes on E2B. Its SDK is slow to import, so only the calls that reach the service import it."""

import asyncio
import contextlib
import gzip
import hashlib
import json
import math
import os
import re
import tempfile
import time
import uuid
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import AsyncFileLock

from .backend import DEFAULT_PATH, Backend, Image, Lease, Spec
from .errors import Full, OutOfMemory, Refused, SandboxError, Unavailable
from .folder import cache_folder
from .image_config import ImageConfig, assignments, dockerfile, expand, image_config, instructions
from .network import Network
from .tar import tarfile
from .tethered import Tethered, tethered_command
from .toolbox import PYTHON, PYTHON_PROBE, Toolbox, add_to

if TYPE_CHECKING:
    from e2b import AsyncCommandInputHandle, AsyncSandbox, SandboxNetworkUpdate, TemplateClass

PLANS = {"hobby": (1, 10), "pro": (24, 20), "enterprise": (math.inf, math.inf)}
"""The hours that a sandbox may live, and the GiB of its disk."""
LEASE_SECONDS = 100
QUIET_SECONDS = 30
"""The guest answers a ping every 20 seconds, so a stream that is quiet for this long has died unnoticed."""
ANSWER_SECONDS = 5
"""After a drop it is asked to send again, which it always answers, unless the request was lost too."""
READY = "ready"
"""A tag for finished templates: a name alone exists as soon as a build is asked for, even if that fails."""
BASE_ENV, KEEP_PATH = "/etc/quadrat-base-env", "/etc/profile.d/zz-quadrat.sh"
# E2B reports no image's ENV, but gives it to build steps. Their login shell would reset PATH.
FIRST_STEP = (
    f"cat /proc/$$/environ > {BASE_ENV} && mkdir -p /etc/profile.d && "
    f"""echo 'PATH=$(grep -z ^PATH= /proc/$$/environ | tr -d "\\0" | cut -c6-):$PATH' > {KEEP_PATH}"""
)
NOT_THE_IMAGES = re.compile(r"HOME|HOSTNAME|LOGNAME|PWD|SHLVL|USER|_|E2B_.*")
LACKS = {
    r"(COPY|ADD)( --\S+)* --from": "copy from another stage or image",
    r"(COPY|ADD)( --\S+)* --(exclude|parents|checksum)": "use --exclude, --parents or --checksum",
    r"""(COPY|ADD)( --\S+)* (\[ ?")?/""": "copy from an absolute path",
    r"ADD .*(://|git@)": "ADD a URL",
    r"""ADD .*\.(tar|tgz|tar\.\w+)[" ]""": "unpack an archive with ADD",
    r"RUN --": "give RUN a flag such as --mount",
    r"""SHELL (?!\[ ?"(/bin/)?(ba)?sh", ?"-c" ?\])""": "change the SHELL",
    r"FROM --platform=(?!linux/amd64|\$)": "build for another platform than linux/amd64",
}
AS_ROOT: dict[str, Any] = {"user": "root", "cwd": "/", "shell": ["/bin/sh", "-c"]}


@contextlib.contextmanager
def service_errors() -> Iterator[None]:
    import e2b

    try:
        yield
    except SandboxError:
        raise
    except Exception as error:  # the SDK's errors share no base class
        if isinstance(error, e2b.AuthenticationException) or str(error).startswith(("402:", "403:")):
            raise Refused(f"E2B refuses the account; check E2B_API_KEY and its spending limit. {error}") from error
        raise SandboxError(f"E2B: {error or repr(error)}") from error


class Command(Tethered):
    """The guest's command in a sandbox."""

    def __init__(self, sandbox: "AsyncSandbox", image: Image) -> None:
        super().__init__()
        self._sandbox, self._since = sandbox, time.monotonic()
        self._argv, self._env = tethered_command(image.python), dict(image.env)
        self._pid: int | None = None
        self._may_run, self._attached, self._stderr = False, asyncio.Event(), ""
        self._input: AsyncCommandInputHandle | None = None
        self._closing: set[asyncio.Future[Any]] = set()

    async def output(self) -> AsyncIterator[bytes]:
        def note(text: str) -> None:
            self._stderr = (self._stderr + text)[-1000:]

        commands, texts = self._sandbox.commands, asyncio.Queue[str]()
        # The SDK's default would end the command after a minute.
        options: dict[str, Any] = {"timeout": 0, "on_stdout": texts.put, "on_stderr": note, "retain_output": False}
        if self._may_run and not self._pid:  # it may have started, and only the answer was lost
            self._pid = await self._find()
        patience = ANSWER_SECONDS if self._pid else QUIET_SECONDS
        if self._pid:
            handle = await commands.connect(self._pid, **options)
        else:
            self._may_run, options = True, options | AS_ROOT | {"shell": self._argv[:-1], "envs": self._env}
            handle = await commands.run(self._argv[-1], background=True, stdin=True, **options)
        self._pid, ended = handle.pid, asyncio.gather(handle.wait(), return_exceptions=True)
        ended.add_done_callback(lambda _: texts.put_nowait(""))
        self._attached.set()
        try:
            yield b""
            while text := await asyncio.wait_for(texts.get(), patience):
                patience = QUIET_SECONDS
                yield text.encode()
        finally:
            self._attached.clear()
            self._close_input()  # they share connections, so it has probably dropped too
            await handle.disconnect()

    async def send(self, lines: bytes) -> None:
        await self._attached.wait()
        assert self._pid
        # One open stream: a request for each piece of a model's reply would pass E2B's limit on requests.
        self._input = self._input or self._sandbox.commands.stream_input(self._pid, timeout=0)
        try:
            await self._input.send(lines)
        except Exception:
            self._close_input()
            raise

    async def ending(self) -> SandboxError | None:
        """E2B gives no reason for an ending, so this looks at what is left."""
        import e2b

        with contextlib.suppress(Exception):
            if await self._find() or not self._pid:
                return None
            counters = await self._sandbox.commands.run("cat /proc/vmstat", **AS_ROOT)
            if re.search(r"oom_kill [1-9]", counters.stdout):
                return OutOfMemory("the sandbox ran out of memory")
            return SandboxError(f"the guest ended. {self._stderr}".strip())
        try:
            with service_errors():
                await self._sandbox.get_info()
        except Refused as refusal:
            return refusal
        except SandboxError as error:
            if isinstance(error.__cause__, e2b.SandboxNotFoundException):
                minutes = round((time.monotonic() - self._since) / 60)
                hint = "; that is the Hobby plan's limit, see `plan: hobby`" if 59 <= minutes <= 61 else ""
                return SandboxError(f"E2B ended the sandbox after {minutes} minutes{hint}")
        return None

    async def renew(self) -> None:
        with service_errors():
            await self._sandbox.set_timeout(LEASE_SECONDS)

    async def set_network(self, policy: Network) -> None:
        with service_errors():
            await self._sandbox.update_network(_egress(policy))

    async def destroy(self) -> None:
        self._close_input()
        with service_errors():
            await self._sandbox.kill()

    async def _find(self) -> int | None:
        return next((each.pid for each in await self._sandbox.commands.list() if each.args == self._argv[1:]), None)

    def _close_input(self) -> None:
        if self._input:
            self._closing.add(closing := asyncio.gather(self._input.close(), return_exceptions=True))
            closing.add_done_callback(self._closing.discard)
        self._input = None


class E2B(Backend):
    default_size, usd_per_hour = (2, 2048), (0.0504, 0.0162)
    creations_per_second, options = 5, ("plan",)
    features = ("network policies",)

    @property
    def _login(self) -> dict[str, Any]:
        if not (key := _api_key()):
            raise Unavailable("E2B_API_KEY is not set; export it, put it in .env, or run `e2b auth login`")
        return {"api_key": key, "debug": False}  # in debug mode, the SDK skips creating and killing

    async def probe(self) -> str:
        return "E2B, with " + ("E2B_API_KEY" if self._login["api_key"] == os.getenv("E2B_API_KEY") else "its login")

    def variables(self) -> dict[str, str]:
        found = {name: value for name, value in os.environ.items() if re.match("E2B_(?!ACCESS_TOKEN)", name)}
        return found | ({"E2B_API_KEY": key} if (key := _api_key()) else {})

    def refusals(self, spec: Spec) -> list[str]:
        plan = str(spec.options.get("plan", "pro"))
        if plan not in PLANS:
            return [f"E2B has no plan {plan!r}; write one of {', '.join(PLANS)}"]
        (hours, disk), larger = PLANS[plan], "or name your account's larger `plan` under `sandbox`"
        found = ["E2B has no regions; remove `region`"] if spec.region else []
        if spec.lifetime > hours * 3600:
            need = f"a trial can need {spec.lifetime / 3600:.1f} hours with its grading"
            found.append(f"{need}, but E2B's {plan} plan allows {hours}; lower `limits.time`, {larger}")
        if (spec.storage_mb or 0) > disk * 1024:
            found.append(f"E2B's {plan} plan has {disk} GiB of disk; lower storage_mb, {larger}")
        way_out = "change the Dockerfile, or push its image to a registry and name that as docker_image"
        return found + [f"E2B cannot {lack}; {way_out}" for lack in _lacks(dockerfile(spec))]

    def caveats(self, spec: Spec) -> list[str]:
        (cpus, memory), found = self.size(spec), []
        if spec.image or spec.context:
            found.append("E2B ignores the USER, WORKDIR and ENTRYPOINT of an image from a registry, a base image too")
        if (spec.cpus or cpus, spec.memory_mb or memory) != (cpus, memory):
            found.append(f"E2B rounds a size up to {cpus} CPUs and {memory} MB")
        return found + ["E2B does not enforce a task's storage_mb"] * bool(spec.storage_mb)

    async def find(self, spec: Spec) -> str | None:
        return spec.source if not spec.context or (cache_folder("e2b") / self._name(spec)).exists() else None

    async def prepare(self, spec: Spec) -> Image:
        """Two templates: the task's image, which harnesses share, and on top of it the toolboxes."""
        handle = base = self._name(spec)
        with service_errors():
            build = await self._template(base, spec, lambda scratch: _task_template(spec, scratch))
            python, config = await self._inspect(base, build, spec)
            if boxes := spec.toolboxes if python else (*spec.toolboxes, PYTHON):
                handle = self._name(spec, build, *((box.mount, box.recipe()) for box in boxes))
                await self._template(handle, spec, lambda scratch: _toolbox_template(base, boxes, scratch), boxes)
        return config.apply(Image(spec.source, python or f"{PYTHON.mount}/bin/python3", handle=handle))

    async def start(self, spec: Spec, image: Image, labels: Mapping[str, str]) -> Lease:
        return Command(await self._create(image.handle, labels, spec), image)

    async def leases(self, labels: Mapping[str, str]) -> dict[str, Mapping[str, str]]:
        login, found = self._login, {}
        import e2b

        with service_errors():
            pages = e2b.AsyncSandbox.list(e2b.SandboxQuery(metadata=dict(labels)), **login)
            while pages.has_next:
                found |= {each.sandbox_id: each.metadata for each in await pages.next_items()}
        return found

    async def end(self, lease_id: str) -> None:
        import e2b

        with service_errors():
            await e2b.AsyncSandbox.kill(lease_id, **self._login)

    def size(self, spec: Spec) -> tuple[int, int]:
        """E2B takes one CPU or an even number."""
        cpus, memory = super().size(spec)
        return 1 if cpus <= 1 else 2 * math.ceil(cpus / 2), max(128, memory + memory % 2)

    def _name(self, spec: Spec, *more: object) -> str:
        recipe = spec.source, self.size(spec), FIRST_STEP, more
        return f"quadrat-{hashlib.sha256(repr(recipe).encode()).hexdigest()[:32]}"

    async def _create(self, template: str, labels: Mapping[str, str], spec: Spec) -> "AsyncSandbox":
        """Every try carries the same key, so one that succeeded unseen is not made twice."""
        import e2b
        import httpx

        key, is_unsure = str(uuid.uuid4()), False
        own = {"quadrat.lease": key}
        network: Any = {"allow_public_traffic": False, **(_egress(spec.first_policy) if spec.policies else {})}
        with service_errors():
            for tries_left in (2, 1, 0):
                try:
                    return await e2b.AsyncSandbox.create(
                        template,
                        timeout=LEASE_SECONDS,
                        metadata={**labels, **own},
                        allow_internet_access=spec.network != "none",
                        network=network,
                        idempotency_key=key,
                        **self._login,
                    )
                except Exception as error:
                    is_lost = isinstance(error, httpx.TransportError | OSError) or str(error).startswith("5")
                    is_unsure |= is_lost
                    if is_lost and tries_left:
                        continue
                    with contextlib.suppress(SandboxError):  # one that is missed here is never renewed
                        for stray in await self.leases(own) if is_unsure else ():
                            await self.end(stray)
                    if isinstance(error, e2b.RateLimitException | e2b.ServiceBusyException):
                        raise Full(f"E2B: {error}") from error
                    raise
        raise AssertionError

    async def _template(
        self, name: str, spec: Spec, make: Callable[[Path], "TemplateClass"], boxes: Sequence[Toolbox] = ()
    ) -> str:
        """Build it unless the account has it, and return the id of its build."""
        import e2b

        templates, login = e2b.AsyncTemplate, self._login
        async with AsyncFileLock(cache_folder("locks") / name):
            tags = await templates.get_tags(name, **login) if await templates.exists(name, **login) else []
            if ready := [each.build_id for each in tags if each.tag == READY]:
                return ready[0]
            for box in boxes:
                await box.fetch("x64")
            (cpus, memory), log = self.size(spec), deque[e2b.LogEntry](maxlen=40)
            try:
                with tempfile.TemporaryDirectory() as scratch:
                    template = await asyncio.to_thread(make, Path(scratch))
                    async with asyncio.timeout(None if boxes else spec.build_timeout):
                        built = await templates.build(
                            template, name, cpu_count=cpus, memory_mb=memory, on_build_logs=log.append, **login
                        )
            except (e2b.BuildException, e2b.TemplateException, TimeoutError) as error:
                if str(error).startswith(("402:", "403:")):
                    raise
                what = spec.context.path / "Dockerfile" if spec.context else spec.source
                reason = str(error) or f"it took more than {spec.build_timeout:g} seconds"
                lines = "\n".join(entry.message for entry in log)
                raise SandboxError(f"cannot build {what} on E2B: {reason}\n{lines}") from None
            await templates.assign_tags(f"{name}:default", READY, **login)
            return built.build_id

    async def _inspect(self, name: str, build: str, spec: Spec) -> tuple[str, ImageConfig]:
        """The template's python3, if it has one, and its settings. That takes a sandbox, so the answer is cached."""
        path = cache_folder("e2b") / name
        async with AsyncFileLock(cache_folder("locks") / name):
            with contextlib.suppress(OSError, ValueError, KeyError):
                python, env = json.loads(path.read_text())[build]
                return python, image_config(dockerfile(spec), ImageConfig(env=env))
            while True:
                with contextlib.suppress(Full):
                    sandbox = await self._create(name, {}, Spec(network="none"))
                    break
                await asyncio.sleep(5)
            try:
                text = (await sandbox.commands.run(f"cat {BASE_ENV}", **AS_ROOT)).stdout
                pairs = (pair.partition("=")[::2] for pair in text.split("\0") if pair)
                env = {"PATH": DEFAULT_PATH} | {key: value for key, value in pairs if not NOT_THE_IMAGES.fullmatch(key)}
                config = image_config(dockerfile(spec), ImageConfig(env=env))
                probe = f"python3 -ISc '{PYTHON_PROBE}' || true"
                python = (await sandbox.commands.run(probe, envs=dict(config.env), **AS_ROOT)).stdout.strip()
            finally:
                await sandbox.kill()
            path.write_text(json.dumps({build: [python, env]}))
            return python, config


def _api_key() -> str:
    if key := os.getenv("E2B_API_KEY", "").strip():
        return key
    with contextlib.suppress(OSError, ValueError, AttributeError):
        login = json.loads((Path.home() / ".e2b/config.json").read_text())
        return login.get("projectApiKey") or login.get("teamApiKey") or ""
    return ""


def _egress(policy: Network) -> "SandboxNetworkUpdate":
    """What is allowed goes before what is denied, and an update clears what it leaves out."""
    return {} if policy.mode == "public" else {"allow_out": list(policy.hosts), "deny_out": ["0.0.0.0/0"]}


def _lacks(text: str) -> list[str]:
    """What E2B would refuse of a Dockerfile, or drop without a word."""
    lines = [" ".join([keyword, *rest.partition("\n")[0].split()]) for keyword, rest in instructions(text)]
    found = [lack for pattern, lack in LACKS.items() if any(re.match(pattern, line) for line in lines)]
    if sum(line.startswith("FROM ") for line in lines) > 1:
        found.insert(0, "build in several stages")
    if re.search(r"^USER (\d+|\S+:\S+)$(\n(?!USER ).*)*\nRUN ", "\n".join(lines), re.MULTILINE):
        found.append("RUN as a USER that is given by number or with a group")
    return found


def _for_e2b(text: str) -> str:
    """The steps that change files, so written that E2B does what Docker would. The guest applies the settings."""
    lines, outer, user, last_user = [], {}, "root", "root"
    for keyword, rest in instructions(text):
        if keyword == "FROM":
            image = next(expand(word, outer) for word in rest.split() if not word.startswith("--"))
            lines += f"FROM {image}", "USER root", "WORKDIR /", f"RUN {FIRST_STEP}"
        elif keyword == "ARG" and not lines:
            outer |= {name: value or "" for name, value in assignments(keyword, rest, outer).items()}
        elif keyword == "ARG" and rest in outer:
            lines.append(f"ARG {rest}={json.dumps(outer[rest])}")
        elif keyword == "USER":
            user = rest
        elif keyword in ("COPY", "ADD"):
            lines.append(f"{keyword} {'' if '--chown' in rest else '--chown=root:root '}{rest}")
        elif keyword == "RUN":
            lines += [f"USER {user}"] * (user != last_user) + [f"RUN {rest}"]
            last_user = user
        elif keyword in ("ARG", "ENV", "WORKDIR"):
            lines.append(f"{keyword} {rest}")
    return "\n".join([*lines, "USER root", f"RUN rm -f {KEEP_PATH}", ""])


def _task_template(spec: Spec, scratch: Path) -> "TemplateClass":
    import e2b

    if spec.context:
        with tarfile.open(spec.context.snapshot()) as archive:
            archive.extractall(scratch, filter="tar")
    text = dockerfile(spec) or f"FROM {spec.source}"
    return e2b.AsyncTemplate(file_context_path=scratch).from_dockerfile(_for_e2b(text))


def _toolbox_template(base: str, boxes: Sequence[Toolbox], scratch: Path) -> "TemplateClass":
    """Each toolbox travels as an archive, which keeps its links and modes."""
    import e2b

    template = e2b.AsyncTemplate(file_context_path=scratch).from_template(base).set_user("root")
    for box in boxes:
        name = f"{box.name}.tar.gz"
        # With no time in it, the same toolbox is the same file, which E2B's cache knows.
        with gzip.GzipFile(scratch / name, "w", 1, mtime=0) as file, tarfile.open(fileobj=file, mode="w") as archive:
            add_to(archive, box.folder("x64"), box.mount)
        template.copy(name, f"/opt/{name}", gzip=False).run_cmd(f"tar -xzf /opt/{name} -C / && rm /opt/{name}")
    if PYTHON in boxes:  # fail now, and not in every trial
        lack = "the image has no python3, and the portable one needs glibc; add python3"
        template.run_cmd(f"{PYTHON.mount}/bin/python3 -ISc '{PYTHON_PROBE}' || ! echo '{lack}'")
    return template
