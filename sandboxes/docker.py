"""Sandboxes as Docker containers, through the Engine API."""

import asyncio
import contextlib
import io
import json
import os
import re
import tempfile
from collections.abc import Mapping
from ipaddress import IPv4Network
from pathlib import Path
from typing import Any

import aiodocker
import aiohttp
from filelock import AsyncFileLock

from .backend import MAIN, Backend, Image, Lease, Spec, combined_id
from .channel import guest_command
from .docker_build import bases_to_pull, build
from .docker_engine import Container, engine_errors, limits, remove, root_config
from .docker_stack import VOLUME, Stack, remove_volume
from .errors import SandboxError, Unavailable
from .folder import cache_folder
from .image_config import dockerfile
from .tar import tarfile
from .toolbox import PYTHON, PYTHON_PROBE, Toolbox, add_to, architecture


class Docker(Backend):
    is_on_node, usd_per_hour, options = True, (0, 0), ("reach",)
    features, images_have_size = ("network policies", "Compose"), False

    @property
    def takes_room(self) -> bool:
        return not re.match(r"(tcp|ssh|https?)://(?!localhost|127\.)", os.environ.get("DOCKER_HOST", ""))

    def __init__(self) -> None:
        self._client: aiodocker.Docker | None = None

    @property
    def _engine(self) -> aiodocker.Docker:
        if not self._client:
            try:
                self._client = aiodocker.Docker()
            except (AssertionError, ValueError) as error:
                raise Unavailable(
                    f"no Docker engine was found; start one or set DOCKER_HOST. {error}".strip()
                ) from None
            self._client.connector._limit = 0  # each sandbox holds a connection, and the default pool has 100
        return self._client

    async def probe(self) -> str:
        try:
            return f"Docker Engine {(await asyncio.wait_for(self._engine.version(), 10))['Version']}"
        except (aiodocker.DockerError, aiohttp.ClientError, TimeoutError) as error:
            raise Unavailable(f"the Docker engine does not answer; start it or set DOCKER_HOST. {error}") from None

    def refusals(self, spec: Spec) -> list[str]:
        try:
            for network in _reach(spec):
                IPv4Network(network, strict=False)
        except ValueError as error:
            return [f"`reach` takes IPv4 addresses and ranges, such as 10.1.0.0/16: {error}"]
        return ["docker has no regions; remove `region`"] if spec.region else []

    def caveats(self, spec: Spec) -> list[str]:
        return ["docker does not enforce a task's storage_mb"] if spec.storage_mb else []

    async def find(self, spec: Spec) -> str | None:
        found = [await self._inspect(_name(each)) for each in spec.sources.values()]
        return _id(spec, [each["Id"] for each in found if each]) if all(found) else None

    async def prepare(self, spec: Spec) -> Image:
        with engine_errors():
            images = {service: await self.obtain(each) for service, each in spec.sources.items()}
            name, details = _name(spec), images[MAIN]
            python = await self._own_python(details["Id"])
            boxes = spec.toolboxes if python else (*spec.toolboxes, PYTHON)
            volumes = {box.mount: await self._volume(box, details) for box in boxes}
            python = python or await self._find_python(details["Id"], f"{PYTHON.mount}/bin/python3", volumes)
        if not python:
            raise SandboxError(f"{name} has no python3, and Quadrat's own needs glibc; add python3 to the image")
        config = details.get("Config") or {}
        return Image(
            id=_id(spec, [each["Id"] for each in images.values()]),
            services={service: each["Id"] for service, each in images.items()},
            python=python,
            toolboxes=volumes,
            user=config.get("User") or None,
            workdir=config.get("WorkingDir") or None,
            env=dict(pair.partition("=")[::2] for pair in config.get("Env") or ()),
            healthcheck=config.get("Healthcheck") or {},
            entrypoint=tuple(config.get("Entrypoint") or ()),
        )

    async def start(self, spec: Spec, image: Image, labels: Mapping[str, str]) -> Lease:
        config = root_config(image.services[MAIN], guest_command(image.python), image.toolboxes, spec.network != "none")
        config |= {"Labels": dict(labels), "OpenStdin": True, "StdinOnce": True, "AttachStdin": True}
        is_stack = spec.policies or spec.services
        is_fenced = spec.network != "none" and "0.0.0.0/0" not in _reach(spec) and not is_stack
        config["HostConfig"] |= limits(spec.cpus, spec.memory_mb) | {
            "AutoRemove": True,  # with StdinOnce, the container is gone as soon as its owner is
            "CapAdd": ["LEASE", *["NET_ADMIN"] * is_fenced],  # for the guest only: see its `shield` and `fence`
            "CapDrop": ["NET_RAW"] * is_fenced,
        }
        with engine_errors():
            if is_stack:
                await (stack := Stack(self._engine, spec, image, _reach(spec))).start(config)
                return stack
            container = Container(await self._engine.containers.create(config))
            container.reach = _reach(spec) if is_fenced else None
            await container.start()
        return container

    async def leases(self, labels: Mapping[str, str]) -> dict[str, Mapping[str, str]]:
        filters = {"label": [f"{key}={value}" for key, value in labels.items()]}
        with engine_errors():
            containers = await self._engine.containers.list(all=True, filters=json.dumps(filters))
            volumes = (await self._engine.volumes.list(filters=filters))["Volumes"] or ()
        found = {each.id: each["Labels"] for each in containers}
        return found | {VOLUME + each["Name"]: each["Labels"] for each in volumes if each["Labels"]}

    async def end(self, lease_id: str) -> None:
        if lease_id.startswith(VOLUME):
            await remove_volume(self._engine, lease_id.removeprefix(VOLUME))
        else:
            await remove(self._engine.containers.container(lease_id))

    async def close(self) -> None:
        if self._client:
            await self._client.close()

    async def obtain(self, spec: Spec) -> dict[str, Any]:
        """Build or pull one image, which need not be able to run the guest."""
        name = _name(spec)
        async with AsyncFileLock(cache_folder("locks") / name.encode().hex()[-200:]):
            if details := await self._inspect(name):
                return details
            await (self._build(spec, name) if spec.context else self._pull(name))
            return await self._engine.images.inspect(name)

    async def _build(self, spec: Spec, name: str) -> None:
        assert spec.context
        await asyncio.to_thread(spec.context.snapshot)
        text = await asyncio.to_thread(dockerfile, spec)
        for base in bases_to_pull(spec, text):
            if not await self._inspect(base):
                await self._pull(base)
        await build(self._engine, spec, text, name)

    async def _inspect(self, name: str) -> dict[str, Any] | None:
        with engine_errors():
            try:
                return await self._engine.images.inspect(name)
            except aiodocker.DockerError as error:
                if error.status != 404:
                    raise
        return None

    async def _pull(self, name: str) -> None:
        tagged = ":" in name.rpartition("/")[2]  # with no tag, the engine would pull every one
        try:
            await self._engine.images.pull(name if tagged else f"{name}:latest")
        except aiodocker.DockerError as error:
            raise Unavailable(
                f"cannot pull {name}; for a private image, `docker pull` it first. {error.message}"
            ) from None

    async def _own_python(self, image: str) -> str | None:
        """Asking takes a container, and an image with this id will always give the same answer."""
        known = cache_folder("pythons") / image.replace(":", "-")
        if not known.is_symlink() and (python := await self._find_python(image, "python3", {})):
            with contextlib.suppress(OSError, ValueError):
                known.symlink_to(python)
            return python
        return os.readlink(known) if known.is_symlink() else None

    async def _find_python(self, image: str, python: str, volumes: Mapping[str, str]) -> str | None:
        config = root_config(image, [python, "-ISc", PYTHON_PROBE], volumes, networked=False)
        config["HostConfig"]["AutoRemove"] = True
        container = Container(await self._engine.containers.create(config))
        try:
            await container.start()
            return (await asyncio.wait_for(container.read(), 60)).decode(errors="replace").strip()
        except aiodocker.DockerError as error:
            if python not in error.message:  # a missing program is named; anything else is the engine's trouble
                raise
        except SandboxError:
            pass
        finally:
            await container.end()
        return None

    async def _volume(self, toolbox: Toolbox, image: Mapping[str, Any]) -> str:
        """Copy a toolbox into a volume, which unlike a bind mount works on a remote engine."""
        folder = await toolbox.fetch(architecture(image["Architecture"]))
        volume = f"quadrat-{folder.name}"
        config = root_config(image["Id"], ["true"], {"/toolbox": volume}, networked=False)
        config["HostConfig"]["Mounts"][0]["ReadOnly"] = False
        async with AsyncFileLock(cache_folder("locks") / volume):
            holder = await self._engine.containers.create(config)
            try:
                await holder.get_archive("/toolbox/.complete")
            except aiodocker.DockerError:
                with tempfile.TemporaryFile() as tar:
                    await asyncio.to_thread(_pack_toolbox, folder, tar)
                    await holder.put_archive("/toolbox", tar)
            finally:
                await remove(holder)
        return volume


def _reach(spec: Spec) -> list[str]:
    given = spec.options.get("reach") or []
    return [str(each) for each in (given if isinstance(given, list) else [given])]


def _name(spec: Spec) -> str:
    return f"quadrat-task:{spec.source}" if spec.context else spec.source


def _id(spec: Spec, found: list[str]) -> str:
    """An image that is built counts by its files, since each engine gives it another id."""
    return combined_id(
        [each.source if each.context else own for each, own in zip(spec.sources.values(), found, strict=True)]
    )


def _pack_toolbox(folder: Path, file: io.BufferedRandom) -> None:
    with tarfile.open(fileobj=file, mode="w") as archive:
        add_to(archive, folder, ".")
        archive.addfile(tarfile.TarInfo(".complete"))  # last, so that a copy that was cut short is made again
    file.seek(0)
