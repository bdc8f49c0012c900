"""Single containers, through the Engine API."""

import asyncio
import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import aiodocker
import aiohttp
from aiodocker.containers import DockerContainer
from aiodocker.stream import Stream
from yarl import URL

from .backend import Lease
from .errors import SandboxError

END_SECONDS = 3
Config = dict[str, Any]


@contextlib.contextmanager
def engine_errors() -> Iterator[None]:
    try:
        yield
    except (aiodocker.DockerError, aiohttp.ClientError) as error:
        raise SandboxError(f"Docker: {getattr(error, 'message', error)}") from error


async def remove(container: DockerContainer) -> None:
    with engine_errors():
        try:
            await container.delete(force=True, v=True)
        except aiodocker.DockerError as error:
            if error.status not in (404, 409):  # gone, or going
                raise


class Container(Lease):
    def __init__(self, container: DockerContainer) -> None:
        self.handle = container
        self._stream = Stream(container.docker, self._attachment)
        self._stderr, self._has_spoken = b"", False

    async def _attachment(self) -> tuple[URL, None, bool]:
        """aiodocker's own `attach` first asks the engine whether there is a terminal."""
        return URL(f"containers/{self.handle.id}/attach?stdin=1&stdout=1&stderr=1&stream=1"), None, False

    async def start(self) -> None:
        try:
            await self._stream.__aenter__()  # attached first, so that no byte is missed
            await self.handle.start()
        except BaseException:
            await self.end()
            raise

    async def read(self) -> bytes:
        with engine_errors():
            while message := await self._stream.read_out():
                if message.stream == 1:
                    self._has_spoken = True
                    return message.data
                self._stderr = (self._stderr + message.data)[-1000:]
        raise SandboxError(f"the container ended. {self._stderr.decode(errors='replace')}".strip())

    async def write(self, data: bytes) -> None:
        await self._stream.write_in(data)

    async def end(self) -> None:
        """The guest ends with its stdin, and the engine then removes it. A kill would cost it two more processes."""
        with contextlib.suppress(OSError, AssertionError):  # aiodocker asserts that the connection is still there
            await self._stream.close()
        with contextlib.suppress(aiodocker.DockerError, aiohttp.ClientError, TimeoutError):
            if self._has_spoken:
                ended = await asyncio.wait_for(self.handle.wait(condition="removed"), END_SECONDS)
                if not ended.get("Error"):
                    return
        await remove(self.handle)


def volume_mount(volume: str, target: str, is_read_only: bool, **options: Any) -> Config:
    return {"Type": "volume", "Source": volume, "Target": target, "ReadOnly": is_read_only, "VolumeOptions": options}


def root_config(image: str, command: list[str], toolboxes: Mapping[str, str], networked: bool) -> Config:
    """For a command of Quadrat's own, in place of the image's."""
    return {
        "Image": image,
        "Entrypoint": command,
        "User": "0:0",
        "WorkingDir": "/",
        "Healthcheck": {"Test": ["NONE"]},
        "NetworkDisabled": not networked,  # a quarter faster than NetworkMode none alone
        "HostConfig": {
            "NetworkMode": "default" if networked else "none",
            "LogConfig": {"Type": "none"},  # or the engine would write the whole channel to disk
            "Mounts": [volume_mount(volume, target, True, NoCopy=True) for target, volume in toolboxes.items()],
        },
    }


def limits(cpus: float | None, memory_mb: int | None) -> Config:
    memory = (memory_mb or 0) * 2**20
    cpu = {"CpuPeriod": 100_000 if cpus else 0, "CpuQuota": int((cpus or 0) * 100_000)}
    return cpu | {"Memory": memory, "MemorySwap": memory, "PidsLimit": 8192}
