"""Getting ready what a plan's trials start from: images, toolboxes and snapshots of the tasks' folders."""

import asyncio
import dataclasses
from collections.abc import Callable

from ..sandboxes import Image, SandboxError, Spec, Unavailable
from ..sandboxes.backend import Backends
from ..sandboxes.folder import cache_folder
from ..sandboxes.toolbox import cached_versions
from ..scoring.errors import InputError
from ..scoring.results import Location
from .blocking import wait_for
from .cells.cell import Cell, Images
from .cells.cell_maker import image_pin
from .cells.site import GRADING, WORKER
from .options import Options, dotenv
from .planning import Plan, make_plan

BUILDS_AT_ONCE = 4
Prepared = dict[str, Images | SandboxError]
"""For each cell's id, its images, or why they could not be built."""


def prepare(matrix: Location, options: Options | None = None, say: Callable[[str], None] = lambda _: None) -> Prepared:
    """Build the images and fetch the toolboxes now, so that `run` needs no network but its providers."""

    async def work() -> Prepared:
        return await prepare_images(await make_plan(matrix, options or Options(), online=True), say, Backends())

    with dotenv(matrix):
        return wait_for(work())


async def prepare_images(plan: Plan, say: Callable[[str], None], opened: Backends) -> Prepared:
    """Also completes the plan, since a named image's id is part of a cell's, and is known only once it is here."""
    try:
        cache_folder("folders")
    except OSError as error:
        raise InputError(f"{error.filename}: {error.strerror}; set XDG_CACHE_HOME to a folder for the cache") from None
    turns = asyncio.Semaphore(BUILDS_AT_ONCE)

    def specs(cell: Cell) -> dict[str, Spec]:
        return {name: site.spec for name, site in cell.sites.items() if name != WORKER or not plan.grading_only}

    def key(cell: Cell, spec: Spec) -> object:
        return cell.backend, opened[cell.backend].image_key(spec)

    async def one(name: str, spec: Spec) -> Image | SandboxError:
        async with turns:
            try:
                for each in () if await opened[name].find(spec) else spec.sources.values():
                    say(f"building {each.context.path}" if each.context else f"getting {each.source}")
                for box in spec.toolboxes:
                    if box.version not in cached_versions(box.name):
                        say(f"getting {box.name} {box.version}")
                return await asyncio.wait_for(opened[name].prepare(spec), spec.prepare_timeout)
            except TimeoutError:
                return SandboxError("getting the image ready took too long")
            except SandboxError as error:
                return error

    async with opened:
        wanted = {key(cell, spec): (cell.backend, spec) for cell in plan.cells for spec in specs(cell).values()}
        ready = dict(zip(wanted, await asyncio.gather(*(one(*each) for each in wanted.values())), strict=True))
    if missing := {str(error): None for error in ready.values() if isinstance(error, Unavailable)}:
        raise InputError("\n".join(missing))
    prepared: Prepared = {}
    for index, cell in enumerate(plan.cells):
        found = {name: ready[key(cell, spec)] for name, spec in specs(cell).items()}
        images = {name: each for name, each in found.items() if isinstance(each, Image)}
        if errors := [each for each in found.values() if isinstance(each, SandboxError)]:
            prepared[cell.id] = errors[0]
            continue
        ids = {name: site.spec.built_id or images.get(name, images[GRADING]).id for name, site in cell.sites.items()}
        plan.pins |= {
            image_pin(cell.backend, site.spec): ids[name] for name, site in cell.sites.items() if not site.spec.built_id
        }
        plan.cells[index] = cell if cell.image_ids == ids else dataclasses.replace(cell, image_ids=ids)
        prepared[plan.cells[index].id] = images
    try:
        for folder in {folder.digest: folder for cell in plan.cells for folder in cell.folders}.values():
            await asyncio.to_thread(folder.snapshot)
    except OSError as error:
        raise InputError(str(error)) from None
    return prepared
