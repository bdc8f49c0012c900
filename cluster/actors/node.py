"""An actor's dealings with its machine: parcels, images, and back ends that stop answering."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from typing import Any, TypeVar

from ...runner.cells.cell import Cell, Images
from ...runner.cells.site import WORKER
from ...sandboxes import Image, SandboxError, Spec
from ...sandboxes.backend import Backends
from ...sandboxes.toolbox import PYTHON, architecture
from .parcels import Mailbox

T = TypeVar("T")


class Node:
    def __init__(self, mailbox: Mailbox) -> None:
        self.backends, self.mailbox = Backends(), mailbox
        self.outages: dict[str, str] = {}
        self._tasks: dict[Hashable, asyncio.Future[Any]] = {}

    async def furnish(self, cell: Cell, images: Images, for_grading: bool) -> Images:
        """Get from the launcher what a cell needs, and have a back end on this machine prepare its images."""
        for folder in cell.folders:
            await self._once(folder.digest, lambda folder=folder: self.mailbox.fetch(folder.tar))
        if not self.backends[cell.backend].is_on_node:
            return images
        names = [name for name in cell.sites if name != WORKER or not for_grading]
        found = {name: await self._image(cell.backend, cell.sites[name].spec) for name in names}
        for name, image in found.items():
            if not cell.sites[name].spec.built_id and image.id != cell.image_ids[name]:
                raise SandboxError(
                    f"this node has another version of the image ({image.id[:19]}); name it by its digest"
                )
        return found

    async def _image(self, backend: str, spec: Spec) -> Image:
        async def prepare() -> Image:
            toolboxes = (box.folder(architecture()) for box in (*spec.toolboxes, PYTHON))
            for cached in (*toolboxes, *(each.context.tar for each in spec.sources.values() if each.context)):
                await self.mailbox.fetch(cached)
            return await asyncio.wait_for(self.backends[backend].prepare(spec), spec.prepare_timeout)

        return await self._once((backend, self.backends[backend].image_key(spec)), prepare)

    async def is_out(self, name: str) -> bool:
        """Ask a back end whether it still answers. One that does not is asked until it does."""

        async def answers() -> bool:
            try:
                await self.backends[name].probe()
            except SandboxError as error:
                self.outages[name] = str(error)
                return False
            self.outages.pop(name, None)
            return True

        async def watch() -> None:
            while not await answers():
                await asyncio.sleep(1)

        if name not in self.outages and not await answers():
            self._tasks["watch", name] = asyncio.create_task(watch())
        return name in self.outages

    async def _once(self, key: Hashable, work: Callable[[], Awaitable[T]]) -> T:
        """Share work among the attempts that need it. What failed is tried again by the next."""
        task = self._tasks.get(key)
        if not task or (task.done() and task.exception()):
            task = self._tasks[key] = asyncio.ensure_future(work())
        return await asyncio.shield(task)
