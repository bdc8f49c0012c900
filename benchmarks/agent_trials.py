"""Trials of real agents against a scripted model. Only a trial in which every tool call ran scores 1."""

import asyncio
import os
from collections.abc import Iterator
from pathlib import Path

from quadrat.runner.harnesses.claude_code import ClaudeCode
from quadrat.sandboxes.toolbox import architecture

from .measure import IMAGE, QUADRAT, Row, Timing, run_quadrat, scripted_server, timed, write, write_matrix
from .rivals import FAST

CALLS, VERSION = 20, "2.1.358"  # the version of Claude Code that scripts/test fetches
MODEL = "claude-sonnet-5-5"
PROMPT = "Count in /tmp/count.txt."
SCRIPT = f"""\
from quadrat.runner.scripted import say, shell

def reply(chat):
    return shell(f"echo {{chat.step}} >>/tmp/count.txt") if chat.step < {CALLS} else say("Done.")
"""
TEST = f"if [[ $(wc -l </tmp/count.txt) == {CALLS} ]]; then echo 1; else echo 0; fi"
QUIET = (
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC",
    "CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL",
    "DISABLE_AUTOUPDATER",
    "DISABLE_ERROR_REPORTING",
    "DISABLE_TELEMETRY",
)


def claude_code(options, scratch: Path) -> Iterator[Row]:
    trials, theirs = round(50 * options.scale), None
    with scripted_server(SCRIPT, scratch) as env:
        timing = ours(scratch / "a", f"claude-code@{VERSION}", trials, env)
        if options.harbor:
            agent = ["--agent=claude-code", f"--model={MODEL}", *(f"--agent-env={name}=1" for name in QUIET)]
            # Its CLI must reach the server. The test bed's own loopback does that with no network made per trial.
            folder = task_in(scratch / "b", f'docker_image = "{image_with_cli(scratch)}"')
            theirs = options.harbor.run(folder, trials, *agent, main=FAST | {"network_mode": "host"}, env=env)
    yield Row.beside(f"{trials} Claude Code trials of {CALLS} calls", timing, theirs, 2)


def builtin(options, scratch: Path) -> Iterator[Row]:
    trials, texts = round(50 * options.scale), {"prompt": PROMPT, "test": TEST, "solution": ""}
    with scripted_server(SCRIPT, scratch) as env:
        timing = ours(scratch / "a", "builtin", trials, env)
        theirs = options.inspect and options.inspect.run(
            scratch / "b", trials, IMAGE, f"anthropic/{MODEL}", env, **texts
        )
    yield Row.beside(f"{trials} builtin trials of {CALLS} calls", timing, theirs, 5)


def image_with_cli(scratch: Path) -> str:
    toolbox = asyncio.run(ClaudeCode.toolbox(VERSION).fetch(architecture()))
    write(scratch, {"Dockerfile": f"FROM {IMAGE}\nCOPY package/claude /usr/local/bin/\n"})
    tag = f"quadrat-benchmark/claude-code:{VERSION}"
    timed(["docker", "build", "--tag", tag, "--file", "Dockerfile", toolbox], scratch)
    return tag


def task_in(folder: Path, environment: str) -> Path:
    test, settings = (
        f"#!/bin/bash\n{TEST} >/logs/verifier/reward.txt\n",
        f'[environment]\nworkdir = "/srv"\n{environment}',
    )
    write(folder / "task", {"instruction.md": PROMPT, "tests/test.sh": test, "task.toml": settings})
    return folder


def ours(folder: Path, harness: str, trials: int, env: dict[str, str]) -> Timing:
    task_in(folder, f'docker_image = "{IMAGE}"\nnetwork_mode = "no-network"')
    matrix = {"axes": {"harness": [harness]}, "model": f"anthropic/{MODEL}", "sandbox": "docker", "trials": trials}
    write_matrix(folder, matrix)
    timed([QUADRAT, "prepare", "matrix.yaml"], folder, os.environ | env)  # no side is timed while it installs the CLI
    return run_quadrat(folder, matrix, os.environ | env)
