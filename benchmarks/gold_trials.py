"""Gold trials of a trivial task, so that the time is the runner's own."""

import asyncio
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import aiodocker
from quadrat.runner.trials.work import NOT_STATE
from quadrat.sandboxes import Spec, lease, open_backend
from quadrat.sandboxes.docker_engine import root_config
from quadrat.sandboxes.folder import Folder

from .measure import IMAGE, Row, Timing, run_quadrat, timed, write

PROMPT, SOLUTION = "Write hello to /tmp/hello.txt.", "echo hello >/tmp/hello.txt"
TEST = "if [[ $(</tmp/hello.txt) == hello ]]; then echo 1; else echo 0; fi"
NAMED, OFFLINE = f'[environment]\ndocker_image = "{IMAGE}"\n', 'network_mode = "no-network"\n'
SHELL = ["bash", "-c", f"{SOLUTION}; exit $({TEST})"]
RUN_EACH = "import os, sys; os._exit([os.spawnv(0, '/bin/bash', ['bash', '-c', s]) for s in sys.argv[1:]][-1])"
PYTHON = ["python3", "-ISBc", RUN_EACH, SOLUTION, f"exit $({TEST})"]
EMPTY_ACTOR = """
from quadrat.cluster.startup.ray_session import private_ray
with private_ray():
    import ray
    ray.get(ray.remote(type("Empty", (), {"ping": lambda self: None})).remote().ping.remote())
"""


def task_in(folder: Path, settings: str) -> Path:
    scripts = {"solution/solve.sh": SOLUTION, "tests/test.sh": f"{TEST} >/logs/verifier/reward.txt"}
    files = {"instruction.md": PROMPT, "task.toml": settings} | {
        name: f"#!/bin/bash\n{text}\n" for name, text in scripts.items()
    }
    write(folder / "task", files)
    return folder


def ours(folder: Path, settings: str, trials: int, sandbox: str) -> Timing:
    return run_quadrat(
        task_in(folder, settings), {"axes": {"harness": ["oracle"]}, "sandbox": sandbox, "trials": trials}
    )


def many(options, scratch: Path) -> Iterator[Row]:
    few, lots = round(200 * options.scale), round(2000 * options.scale)
    rivals = []

    def both(folder: Path) -> tuple[Timing, Timing]:
        return ours(folder / "docker", NAMED + OFFLINE, few, "docker"), ours(folder / "local", "", lots, "local")

    if options.harbor:  # its own `no-network` starts a sidecar per trial; its Compose file does the same job faster
        rivals.append(options.harbor.run(task_in(scratch / "c", NAMED), few, "--agent=oracle"))
    before = both(scratch / "a")
    if options.inspect:
        rivals.append(
            options.inspect.run(scratch / "d", few, IMAGE, "none", prompt=PROMPT, solution=SOLUTION, test=TEST)
        )
    on_docker, on_local = (  # before and after the faster peer, since a shared machine's speed drifts
        first._replace(seconds=(first.seconds + second.seconds) / 2)
        for first, second in zip(before, both(scratch / "b"), strict=True)
    )
    best = max(rivals, key=lambda each: each.rate) if len(rivals) == 2 else None
    yield Row.beside(f"{few:,} gold trials on Docker", on_docker, best, 8)
    yield Row.beside("the floor: the engine alone", asyncio.run(with_no_runner(few, SHELL)), best, None)
    empty_actor = timed([sys.executable, "-c", EMPTY_ACTOR], scratch)
    for name, work in (
        ("Python in each container", with_no_runner(few, PYTHON)),
        ("the guest and its archives", with_no_results(few, scratch / "a/docker/task")),
    ):
        floor = asyncio.run(work)
        floor = floor._replace(seconds=floor.seconds + empty_actor)
        yield Row.beside(f"the floor: {name}, and an empty actor's start", floor, best, None)
    yield Row.beside(f"{lots:,} gold trials on local", on_local, best, 40)


async def with_no_runner(trials: int, command: list[str]) -> Timing:
    """Containers that do the work in their one command, from a process that is already running and stores nothing."""
    config = root_config(IMAGE, command, {}, networked=False)
    turns, start = asyncio.Semaphore(8), time.perf_counter()

    async def trial() -> int:
        async with turns:
            container = await engine.containers.run(config)
            ended = await container.wait()
            await container.delete()
            return ended["StatusCode"]

    async with aiodocker.Docker() as engine:
        rewards = await asyncio.gather(*(trial() for _ in range(trials)))
    return Timing.of("No runner", trials, time.perf_counter() - start, rewards)


async def with_no_results(trials: int, task: Path) -> Timing:
    """What a trial has to do in its sandbox, from a process that is already running and throws the archives away."""
    docker, spec, turns = open_backend("docker"), Spec(image=IMAGE, network="none"), asyncio.Semaphore(8)
    solution, tests = Folder.scan(task / "solution", script="solve.sh"), Folder.scan(task / "tests", script="test.sh")

    async def discard(data: bytes) -> None: ...

    async def trial() -> float:
        async with turns, lease(docker, spec, image, {}) as box:
            await box.put(solution, "/solution")
            await box.run("/solution/solve.sh")
            await asyncio.gather(box.get(box.workdir, discard), box.get_changes(box.ready_at, discard, NOT_STATE))
            await box.put(tests, "/tests")
            await box.run("/tests/test.sh")
            return float(await box.read("/logs/verifier/reward.txt"))

    image, start = await docker.prepare(spec), time.perf_counter()
    rewards = await asyncio.gather(*(trial() for _ in range(trials)))
    await docker.close()
    return Timing.of("No results", trials, time.perf_counter() - start, rewards)


def one(options, scratch: Path) -> Iterator[Row]:
    theirs = options.harbor and options.harbor.run(task_in(scratch / "a", NAMED), 1, "--agent=oracle", main=None)
    yield Row.beside("one gold trial on Docker", ours(scratch / "b", NAMED, 1, "docker"), theirs, 1)
