"""Time what the gateway and a Docker sandbox's channel add to a model call, and hold many streams open."""

import argparse
import asyncio
import json
import resource
import statistics
import sys
import time
from pathlib import Path

import aiohttp
from quadrat.runner.gateway.providers import Route, resolve
from quadrat.runner.gateway.server import Gateway
from quadrat.sandboxes import Spec, lease
from quadrat.sandboxes.backend import Backends

from .measure import scripted_server

CLIENT = Path(__file__).with_name("gateway_client.py").read_text()
ROUNDS, PAUSE, HOLD = 10, 1, 10
# The prompt is the number of seconds to pause halfway through the stream.
SCRIPT = """\
from quadrat.runner.scripted import Reply

def reply(chat):
    return Reply("Done.", delay=float(chat.prompt))
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--calls", type=int, default=30, help=f"on each path, in each of {ROUNDS} rounds")
    parser.add_argument("--streams", type=int, default=500)
    parser.add_argument("--image", default="quadrat-test/python:latest", help="one with python3 that the engine has")


def run(options: argparse.Namespace, scratch: Path) -> None:
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)  # a stream takes three sockets in this process
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with scripted_server(SCRIPT, scratch) as env:
        asyncio.run(measure(options, env["ANTHROPIC_BASE_URL"]))


async def measure(options: argparse.Namespace, url: str) -> None:
    route = resolve("anthropic/claude-sonnet-5-5", {}, {}, {"ANTHROPIC_BASE_URL": url})
    gateway = Gateway({"ANTHROPIC_API_KEY": "sk-dummy-for-the-benchmark"})
    await gateway.start()
    try:
        await added_time(options, gateway, route)
        await open_streams(options.streams, gateway, route)
    finally:
        await gateway.close()


async def added_time(options: argparse.Namespace, gateway: Gateway, route: Route) -> None:
    spec = Spec(image=options.image, network="none")
    async with (
        Backends() as backends,
        lease(backends["docker"], spec, await backends["docker"].prepare(spec), {}, workdir="/app", env={}) as sandbox,
    ):

        async def in_sandbox(arguments: list[str]) -> str:
            return (await sandbox.run(["python3", *arguments])).output

        paths = {
            "direct": (on_host, route.base_url.rpartition(":")[2]),
            "gateway": (on_host, gateway.port),
            "gateway and channel": (in_sandbox, await sandbox.forward(gateway.port)),
        }

        async def time_calls(path: str, calls: int, pause: float) -> list[tuple[float, float]]:
            python, port = paths[path]
            async with gateway.session(route, lambda _: None) as session:
                output = await python(["-c", CLIENT, *map(str, (port, session.token, calls, pause))])
            return json.loads(output) if output.startswith("[") else sys.exit(f"{path}: {output}")

        times = {path: [] for path in paths}
        for _ in range(ROUNDS):  # in turns, so that a change in load meets every path
            for path, seen in times.items():
                seen += [last * 1000 for _, last in await time_calls(path, options.calls, 0)]
        print(f"{len(times['direct'])} calls of 200 KB on each path")
        for path, seen in times.items():
            median, direct = statistics.median(seen), statistics.median(times["direct"])
            print(f"{path:<20} median {median:5.2f} ms, {median - direct:+.2f} ms")

        ((first, last),) = await time_calls("gateway and channel", 1, PAUSE)
        print(f"a stream with a pause of {PAUSE} s: first chunk after {first * 1000:.0f} ms, last {last * 1000:.0f} ms")
        if first >= PAUSE:
            sys.exit("the first chunk was held back")


async def on_host(arguments: list[str]) -> str:
    process = await asyncio.create_subprocess_exec(sys.executable, *arguments, stdout=asyncio.subprocess.PIPE)
    return (await process.communicate())[0].decode()


async def open_streams(count: int, gateway: Gateway, route: Route) -> None:
    request = {"model": route.name, "max_tokens": 10, "stream": True}
    request["messages"] = [{"role": "user", "content": str(HOLD)}]
    url, rows, start = f"http://127.0.0.1:{gateway.port}/v1/messages", [], time.perf_counter()

    async def stream(client: aiohttp.ClientSession) -> tuple[float, float]:
        async with (
            gateway.session(route, rows.append) as session,
            client.post(url, json=request, headers={"x-api-key": session.token}) as response,
        ):
            await response.content.readany()
            first = time.perf_counter()
            await response.read()
            return first, time.perf_counter()

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as client:
        firsts, lasts = zip(*await asyncio.gather(*(stream(client) for _ in range(count))), strict=True)
    at_once = sum(first < min(lasts) for first in firsts)
    metered = sum(bool(row.get("cost_usd")) for row in rows)
    print(f"{at_once} streams open at once after {max(firsts) - start:.1f} s, {metered} metered")
    if not at_once == metered == count:
        sys.exit(f"expected {count}")
