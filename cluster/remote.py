"""Back ends as a launcher sees them when their sandboxes are on a cluster's nodes, not on its own machine."""

import asyncio
import dataclasses
from typing import Any

import ray
from ray.exceptions import RayError

from ..sandboxes import Backend, Image, SandboxError, Spec, Unavailable, open_backend
from ..sandboxes.backend import Backends, combined_id
from ..sandboxes.toolbox import Architecture, architecture

NODE_SECONDS = 1200
"""How long to wait for a node, which the autoscaler may have to start."""


def _on_node(backend: str, method: str, *arguments: Any) -> tuple[Any, str]:
    async def call() -> Any:
        async with Backends() as opened:
            try:
                return await getattr(opened[backend], method)(*arguments)
            except SandboxError as error:
                return error

    return asyncio.run(call()), architecture()


def _alone(spec: Spec) -> Spec:
    return dataclasses.replace(spec, toolboxes=(), services=())


class OnCluster:
    """It asks one node, and leaves the building to each node's actors."""

    def __init__(self, name: str, backend: Backend) -> None:
        self._name, self._backend = name, backend
        self._architecture: Architecture = architecture()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._backend, name)

    async def probe(self) -> str:
        return await self._ask("probe")

    async def find(self, spec: Spec) -> str | None:
        """What is built counts by its files, so only the named images are asked for."""
        found = [
            each.source if each.context else await self._ask("find", _alone(each)) for each in spec.sources.values()
        ]
        return combined_id(found) if all(found) else None

    async def prepare(self, spec: Spec) -> Image:
        for toolbox in spec.toolboxes:
            await toolbox.fetch(self._architecture)
        for each in spec.sources.values():
            if each.context:
                await asyncio.to_thread(each.context.snapshot)
            elif not await self.find(_alone(each)):
                await self._ask("prepare" if each is spec else "obtain", _alone(each))
        return Image(await self.find(spec) or "", python="")

    async def _ask(self, method: str, *arguments: Any) -> Any:
        call = ray.remote(_on_node).options(num_cpus=0.01).remote(self._name, method, *arguments)
        try:
            answer, self._architecture = await asyncio.wait_for(call, NODE_SECONDS)  # pyright: ignore
        except (RayError, TimeoutError) as error:
            raise Unavailable(f"no node of the cluster answers; has each got Quadrat? {str(error)[-300:]}") from None
        if isinstance(answer, SandboxError):
            raise type(answer)(f"on the cluster: {answer}")
        return answer


class ClusterBackends(Backends):
    def __missing__(self, name: str) -> Any:
        backend = open_backend(name)
        return self.setdefault(name, OnCluster(name, backend) if backend.is_on_node else backend)  # pyright: ignore
