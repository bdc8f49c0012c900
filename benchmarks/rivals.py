"""Harbor and Inspect AI, each at its fastest settings. docs/performance.md says how to install them."""

import json
import os
import sys
from collections.abc import Mapping
from pathlib import Path

from .measure import Timing, output_of, timed, write

# Containers stop at once, and no network is made for them.
FAST = {"init": True, "stop_grace_period": "0s", "network_mode": "none"}
INSPECT_TASK = """\
from inspect_ai import Task, task
from inspect_ai.agent import react
from inspect_ai.dataset import Sample
from inspect_ai.scorer import Score, mean, scorer
from inspect_ai.solver import solver
from inspect_ai.tool import bash
from inspect_ai.util import sandbox

@solver
def gold():
    async def solve(state, generate):
        await sandbox().exec(["bash", "-c", {solution!r}])
        return state
    return solve

@scorer(metrics=[mean()])
def tests():
    async def score(state, target):
        return Score(value=float((await sandbox().exec(["bash", "-c", {test!r}])).stdout))
    return score

@task
def job():
    worker = gold() if {solution!r} else react(tools=[bash()], submit=False)
    samples = [Sample(input={prompt!r}) for _ in range({trials})]
    return Task(dataset=samples, solver=worker, scorer=tests(), sandbox=("docker", "compose.yaml"))
"""
INSPECT_REWARDS = """\
import glob, json
from inspect_ai.log import read_eval_log_sample_summaries as read
print(json.dumps([each.scores and each.scores["tests"].value for each in read(glob.glob("{folder}/logs/*.eval")[0])]))
"""


class Rival:
    program = package = title = ""

    def __init__(self, prefix: Path, plugins: Path) -> None:
        self.bin, self.plugins = prefix.resolve() / "bin", plugins.resolve()
        for path in (self.bin / self.program, self.plugins / "docker-compose"):
            if not path.exists():
                sys.exit(f"{path} is missing; see docs/performance.md")
        version = f"import importlib.metadata as m; print(m.version({self.package!r}))"
        output_of(self.bin / self.program, "--help")  # so that its code is compiled and in memory
        self.name = f"{self.title} {output_of(self.bin / 'python', '-c', version)}"

    def _timed(self, folder: Path, arguments: list[object], env: Mapping[str, str]) -> float:
        """The folder is also its HOME."""
        write(folder, {".docker/config.json": json.dumps({"cliPluginsExtraDirs": [str(self.plugins)]})})
        own = {name: os.environ[name] for name in ("PATH", "LANG", "DOCKER_HOST") if name in os.environ}
        return timed([self.bin / self.program, *arguments], folder, {**env, **own, "HOME": str(folder)})


class Harbor(Rival):
    program, package, title = "harbor", "harbor", "Harbor"

    def run(
        self, folder: Path, trials: int, *arguments: object, main: dict | None = FAST, env: Mapping[str, str] = {}
    ) -> Timing:
        """The task in the folder, with `main` as the settings of its container."""
        if main:
            write(folder, {"task/environment/docker-compose.yaml": json.dumps({"services": {"main": main}})})
        (folder / "task/environment").mkdir(exist_ok=True)
        words = ["run", "--yes", "--jobs-dir=jobs", "--path=task", "--no-delete", f"-k{trials}", "-n8", *arguments]
        seconds = self._timed(folder, words, {**env, "HARBOR_TELEMETRY": "0", "LITELLM_LOCAL_MODEL_COST_MAP": "True"})
        graded = [json.loads(path.read_text())["verifier_result"] for path in folder.glob("jobs/*/*/result.json")]
        return Timing.of(
            self.name, trials, seconds, [each and (each["rewards"] or {}).get("reward") for each in graded]
        )


class Inspect(Rival):
    program, package, title = "inspect", "inspect_ai", "Inspect AI"

    def run(
        self, folder: Path, trials: int, image: str, model: str, env: Mapping[str, str] = {}, **texts: str
    ) -> Timing:
        """`texts` are the `prompt`, the `test`, which prints the reward, and the `solution`, or none for its agent."""
        service = FAST | {"image": image, "x-local": True, "command": "tail -f /dev/null"}
        compose = json.dumps({"services": {"default": service}})
        write(folder, {"job.py": INSPECT_TASK.format(trials=trials, **texts), "compose.yaml": compose})
        flags = [f"--max-{what}=8" for what in ("sandboxes", "samples", "subprocesses", "connections")]
        flags += ["--display=none", "--no-log-realtime", "--sandbox-prebuilt", "--log-dir=logs"]
        seconds = self._timed(folder, ["eval", "job.py", f"--model={model}", *flags], env)
        rewards = output_of(self.bin / "python", "-c", INSPECT_REWARDS.format(folder=folder))
        return Timing.of(self.name, trials, seconds, json.loads(rewards))
