"""What benchmarks share."""

import json
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import duckdb

QUADRAT = Path(sys.executable).with_name("quadrat")
IMAGE = "quadrat-test/python:latest"


class Timing(NamedTuple):
    runner: str
    trials: int
    seconds: float

    @classmethod
    def of(cls, runner: str, trials: int, seconds: float, rewards: list[float | None]) -> "Timing":
        if rewards != [1] * trials:
            sys.exit(f"{runner}: {rewards.count(1)} of {trials} trials scored 1 ({len(rewards)} were stored)")
        print(f"{runner}: {trials:,} trials in {seconds:.1f} s, all scored 1", file=sys.stderr, flush=True)
        return cls(runner, trials, seconds)

    @property
    def rate(self) -> float:
        return self.trials / self.seconds


class Row(NamedTuple):
    work: str
    ours: str
    theirs: str
    result: str
    target: str
    is_met: bool | None

    @classmethod
    def beside(cls, work: str, ours: Timing, theirs: Timing | None, target: float | None) -> "Row":
        goal = f"{target}×" if target else ""
        if not theirs:
            return cls(work, f"{ours.seconds:.1f} s", "", "", goal, None)
        other = f"{theirs.runner}: {theirs.seconds:.1f} s" + f" for {theirs.trials}" * (theirs.trials != ours.trials)
        ratio = ours.rate / theirs.rate
        return cls(work, f"{ours.seconds:.1f} s", other, f"{ratio:.2f}× as fast", goal, target and ratio >= target)


def write(folder: Path, files: Mapping[str, str]) -> None:
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def timed(command: Sequence[object], cwd: Path, env: Mapping[str, str] | None = None) -> float:
    """Seconds from a process's start to its exit. If it fails, so does the benchmark."""
    words, log = [str(word) for word in command], cwd / "output.log"
    with log.open("wb") as output:
        start = time.perf_counter()
        status = subprocess.call(words, cwd=cwd, env=env, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
        seconds = time.perf_counter() - start
    if status:
        sys.exit(f"{' '.join(words)} exited with {status}:\n{log.read_text(errors='replace')[-3000:]}")
    return seconds


def output_of(*command: object) -> str:
    return subprocess.check_output([str(word) for word in command], text=True).strip()


def write_matrix(folder: Path, matrix: dict) -> None:
    write(folder, {"matrix.yaml": json.dumps({"tasks": ["task"]} | matrix)})


def run_quadrat(folder: Path, matrix: dict, env: Mapping[str, str] | None = None) -> Timing:
    write_matrix(folder, matrix)
    seconds = timed([QUADRAT, "run", "matrix.yaml", "--out", "results"], folder, env)
    rows = duckdb.execute("SELECT reward FROM read_parquet(?)", [f"{folder}/results/trials/*.parquet"]).fetchall()
    return Timing.of("Quadrat", matrix["trials"], seconds, [reward for (reward,) in rows])


@contextmanager
def scripted_server(script: str, folder: Path) -> Iterator[dict[str, str]]:
    """The variables that lead to a scripted model in a process of its own, as a provider is."""
    write(folder, {"script.py": script})
    command = [sys.executable, "-m", "quadrat.runner.scripted", folder / "script.py"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().strip() or sys.exit("the scripted server did not start")
            yield {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": "sk-dummy-for-the-benchmark"}
        finally:
            server.terminate()
