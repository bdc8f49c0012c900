"""A Docker sandbox with side services, or with a network policy that has an allow-list or changes.

Each service joins the network of a warden: a container of its own, whose guest holds the firewall. A side service also
joins its warden's processes, so that it ends with its owner as any sandbox does. No Docker network is made: services
find each other through /etc/hosts, and the firewall lets them through.
"""

import asyncio
import contextlib
import functools
import secrets
from collections.abc import Coroutine, Iterable, Mapping, Sequence
from typing import Any

import aiodocker
from aiodocker.containers import DockerContainer
from aiodocker.volumes import DockerVolume

from .backend import MAIN, Image, Lease, Service, Sink, Spec
from .channel import Channel, guest_command
from .docker_engine import Config, Container, engine_errors, limits, remove, root_config, volume_mount
from .egress import admit
from .errors import SandboxError
from .fence import rules
from .guest.frames import CHUNK
from .network import NONE, Network
from .sandbox import Sandbox

VOLUME = "volume "
"""What a volume's id starts with, among the leases."""


class Warden:
    def __init__(self, container: Container, image: Image, address: str) -> None:
        self.id, self.address, self.channel = container.handle.id, address, Channel(container)
        self.box = Sandbox(self.channel, image, "/", {})
        self._port = 0

    async def enforce(self, policy: Network, reach: Sequence[str], peers: Iterable[str]) -> None:
        self._port = self._port or int(await self.channel.open("listen", True).result())
        self.channel.on_connection = functools.partial(admit, policy=policy, reach=reach)
        self.channel.drop_connections()
        await self.box.fence(functools.partial(rules, policy, reach, peers, self._port), is_final=False)


class Stack(Lease):
    def __init__(self, engine: aiodocker.Docker, spec: Spec, image: Image, reach: Sequence[str]) -> None:
        self._engine, self._spec, self._image, self._reach = engine, spec, image, reach
        self._services = {service.name: service for service in spec.services or [Service(MAIN)]}
        self._wardens: dict[str, Warden] = {}
        self._guests: list[Container] = []
        self._sides: dict[str, DockerContainer] = {}
        self._prefix = f"quadrat-{secrets.token_hex(8)}-"

    async def start(self, main: Config) -> None:
        """`main` is the configuration that the sandbox would have alone."""
        self._labels = main["Labels"]
        try:
            await _each(self._add_warden(each, main) for each in self._services.values() if not each.shares)
            await _each(map(self._name_peers, self._wardens))
            await self.set_network(self._spec.first_policy)
            await self._fill_volumes()
            await self._start_main(main)
            await self._start_sides([name for name in self._services if not self._waits_for_main(name)])
        except BaseException:
            await self.end()
            raise

    async def finish_starting(self) -> None:
        with engine_errors():
            await self._start_sides([name for name in self._services if name != MAIN and name not in self._sides])

    async def read(self) -> bytes:
        return await self._main.read()

    async def write(self, data: bytes) -> None:
        if lost := next((name for name, warden in self._wardens.items() if warden.channel.failure), None):
            raise SandboxError(f"the network of the service {lost} has gone")
        await self._main.write(data)

    async def set_network(self, policy: Network) -> None:
        await _each(
            warden.enforce(
                NONE if self._services[name].is_internal else policy,
                self._reach,
                [self._wardens[peer].address for peer in self._peers(name)],
            )
            for name, warden in self._wardens.items()
        )

    async def run_in(self, service: str, command: str, user: str | None) -> tuple[int, str]:
        output = b""
        with engine_errors():
            process = await self._sides[service].exec(["sh", "-c", command], user=user or "")
            async with process.start() as stream:
                while message := await stream.read_out():
                    output = (output + message.data)[-CHUNK:]
            return (await process.inspect())["ExitCode"], output.decode(errors="replace")

    async def get_from(self, service: str, path: str, sink: Sink) -> None:
        url = f"containers/{self._sides[service].id}/archive"
        with engine_errors():
            try:
                async with self._engine._query(url, params={"path": path}) as response:  # get_archive holds it whole
                    async for data in response.content.iter_chunked(CHUNK):
                        await sink(data)
            except aiodocker.DockerError as error:
                if error.status != 404:
                    raise

    async def end(self) -> None:
        for warden in self._wardens.values():
            warden.channel.close()
        await _each(map(remove, self._sides.values()))
        await _each(each.end() for each in self._guests)
        volumes = {mount.volume for each in self._services.values() for mount in each.mounts if mount.volume}
        await _each(remove_volume(self._engine, self._prefix + name) for name in volumes)

    def _peers(self, name: str) -> list[str]:
        networks = set(self._services[name].networks)
        return [other for other in self._wardens if other == name or networks & set(self._services[other].networks)]

    def _waits_for_main(self, name: str) -> bool:
        return name == MAIN or any(map(self._waits_for_main, self._services[name].depends_on))

    def _warden_of(self, service: Service) -> Warden:
        return self._wardens[service.shares or service.name]

    async def _add_warden(self, service: Service, main: Config) -> None:
        config = root_config(main["Image"], guest_command(self._image.python), self._image.toolboxes, networked=True)
        config |= {key: main[key] for key in ("Labels", "OpenStdin", "StdinOnce", "AttachStdin")}
        config["Hostname"] = service.hostname
        config["HostConfig"] |= {"AutoRemove": True, "CapAdd": ["NET_ADMIN"], "ExtraHosts": service.extra_hosts}
        self._guests.append(container := Container(await self._engine.containers.create(config)))
        await container.start()
        address = (await container.handle.show())["NetworkSettings"]["Networks"]["bridge"]["IPAddress"]
        self._wardens[service.name] = Warden(container, self._image, address)

    async def _name_peers(self, name: str) -> None:
        known = (each for each in self._services.values() if (each.shares or each.name) in self._peers(name))
        lines = "".join(f"{self._warden_of(each).address} {' '.join([each.name, *each.aliases])}\n" for each in known)
        box = self._wardens[name].box
        await box.write("/etc/hosts", (await box.read("/etc/hosts") or b"") + lines.encode())

    async def _fill_volumes(self) -> None:
        """Those that stand for a folder of the task. They are filled apart, since a mount may be read-only."""
        mounts = (mount for service in self._services.values() for mount in service.mounts)
        for name, content in {each.volume: each.content for each in mounts if each.volume and each.content}.items():
            config = root_config(self._image.services[MAIN], ["true"], {}, networked=False) | {"Labels": self._labels}
            config["HostConfig"]["Mounts"] = [volume_mount(self._prefix + name, "/new", False, Labels=self._labels)]
            holder = await self._engine.containers.create(config)
            try:
                with content.tar.open("rb") as tar:
                    await holder.put_archive("/new", tar)
            finally:
                await remove(holder)

    def _joined(self, service: Service, config: Config) -> Config:
        host = config["HostConfig"] | dict(service.host_config)
        host |= {"NetworkMode": f"container:{self._warden_of(service).id}", "CapDrop": [*host["CapDrop"], "NET_RAW"]}
        host["Mounts"] = host.get("Mounts", []) + [
            volume_mount(self._prefix + name, each.target, each.is_read_only, Labels=self._labels, NoCopy=has_content)
            for each in service.mounts
            for name, has_content in [(each.volume, bool(each.content))]
            if name
        ]
        return config | {"HostConfig": host, "NetworkDisabled": False, "Labels": self._labels}

    async def _copy_files(self, service: Service, container: DockerContainer) -> None:
        for content in (mount.content for mount in service.mounts if mount.content and not mount.volume):
            with content.tar.open("rb") as tar:
                await container.put_archive("/", tar)

    async def _start_main(self, config: Config) -> None:
        self._main = Container(await self._engine.containers.create(self._joined(self._services[MAIN], config)))
        self._guests.append(self._main)
        await self._copy_files(self._services[MAIN], self._main.handle)
        await self._main.start()

    async def _start_sides(self, names: Sequence[str]) -> None:
        waiting = {name: self._services[name] for name in names}
        conditions = [pair for service in self._services.values() for pair in service.depends_on.items()]
        one_shots = {name for name, condition in conditions if condition == "service_completed_successfully"}
        states: dict[str, Mapping[str, Any]] = {}

        def is_met(name: str, condition: str) -> bool:
            if name == MAIN or (name in states and condition == "service_started"):
                return True
            return name in states and _is_ready(states[name], name in one_shots)

        while waiting or not all(is_met(name, "") for name in names):
            due = [each for each in waiting.values() if all(is_met(*pair) for pair in each.depends_on.items())]
            await (_each(self._start_side(waiting.pop(each.name)) for each in due) if due else asyncio.sleep(0.1))
            for name, container in self._sides.items():
                state = states[name] = (await container.show())["State"]
                has_failed = state["Status"] == "exited" and state["ExitCode"]
                if has_failed or (state["Running"] and state.get("Health", {}).get("Status") == "unhealthy"):
                    how = f"exited with {state['ExitCode']}" if has_failed else "is unhealthy"
                    log = "".join(await container.log(stdout=True, stderr=True, tail=10))
                    raise SandboxError(f"the service {name} {how}. {log[-1000:]}".strip())

    async def _start_side(self, service: Service) -> None:
        host = limits(service.spec.cpus, service.spec.memory_mb) | {"CapDrop": []}
        host |= {"PidMode": f"container:{self._warden_of(service).id}"}
        host |= {"LogConfig": {"Type": "json-file", "Config": {"max-size": "1m"}}}
        config = {"Image": self._image.services[service.name], **service.config, "HostConfig": host}
        self._sides[service.name] = container = await self._engine.containers.create(self._joined(service, config))
        await self._copy_files(service, container)
        await container.start()


def _is_ready(state: Mapping[str, Any], must_end: bool) -> bool:
    is_healthy = state["Status"] == "running" and state.get("Health", {"Status": "healthy"})["Status"] == "healthy"
    return state["Status"] == "exited" or (is_healthy and not must_end)


async def _each(jobs: Iterable[Coroutine[Any, Any, None]]) -> None:
    """Run them together and to their ends, so that nothing is created after the clean-up."""
    work = asyncio.gather(*jobs, return_exceptions=True)
    try:
        results = await asyncio.shield(work)
    except asyncio.CancelledError:
        await work
        raise
    for error in filter(None, results):
        raise error


async def remove_volume(engine: aiodocker.Docker, name: str) -> None:
    with engine_errors(), contextlib.suppress(TimeoutError):
        async with asyncio.timeout(30):
            while True:
                try:
                    return await DockerVolume(engine, name).delete()
                except aiodocker.DockerError as error:
                    if error.status != 409:  # in use, by a container that is being removed
                        return None
                await asyncio.sleep(0.1)
