"""A user's folder of tasks and a matrix, and ways to run it and read the results."""

import subprocess
import sys
import tarfile
import textwrap
import time
from pathlib import Path

import duckdb
import yaml
import zstandard
from quadrat.runner import Options, plan

QUADRAT = str(Path(sys.executable).with_name("quadrat"))
OFFLINE = '[environment]\nnetwork_mode = "no-network"\n'
WRITES_42 = "#!/bin/bash\necho 42 > answer\n"
WANTS_42 = '#!/bin/bash\n[ "$(cat answer)" = 42 ] && r=1 || r=0\necho $r > /logs/verifier/reward.txt\necho "got $r"\n'


class Project:
    def __init__(self, root):
        self.root, self.path, self.out = root, root / "matrix.yaml", root / "out"

    def write(self, name, text):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text) if isinstance(text, str) else yaml.safe_dump(text, sort_keys=False))
        return path

    def task(
        self, name="answer", *, instruction=None, solve=WRITES_42, test=WANTS_42, toml=None, checks=None, files=()
    ):
        given = {
            "instruction.md": instruction or name,
            "solution/solve.sh": solve,
            "tests/test.sh": test,
            "task.toml": toml,
            "checks.yaml": checks and {"checks": checks},
            **dict(files),
        }
        for file, text in given.items():
            if text:
                self.write(f"tasks/{name}/{file}", text)

    def matrix(self, **keys):
        self.write("matrix.yaml", {"tasks": ["tasks/*"], "axes": {"harness": ["oracle"]}, "sandbox": "local"} | keys)

    def commit(self, folder):
        """Make a folder a git repository, and return its commit."""
        git = "git init -q && git add . && git -c user.name=test -c user.email=test@localhost commit -qm test"
        return subprocess.check_output(
            f"{git} && git rev-parse HEAD", shell=True, cwd=self.root / folder, text=True
        ).strip()

    def plan(self, **options):
        return plan(self.path, Options(**{"out": self.out} | options))

    def run(self, **options):
        from quadrat.cluster import run

        return run(self.path, Options(**{"out": self.out} | options))

    def start(self, *words, **keys):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen([QUADRAT, *map(str, words)], cwd=self.root, text=True, **pipes | keys)

    def cli(self, *words, code=0):
        done = subprocess.run([QUADRAT, *map(str, words)], cwd=self.root, text=True, capture_output=True, check=False)
        assert done.returncode == code, done.stdout + done.stderr
        return done

    def sql(self, query):
        """The tables as DuckDB sees them, with no help from Quadrat."""
        with duckdb.connect() as database:
            for table in ("trials", "attempts", "scores", "calls", "gradings", "grades", "history/trials"):
                if table.replace("/", "_") in query:
                    database.sql(f"create view {table.replace('/', '_')} as from '{self.out}/{table}/*.parquet'")
            return database.sql(query).fetchall()

    def by(self, query):
        """The first column of a query, mapped to the rest."""
        return {row[0]: row[1] if len(row) == 2 else row[1:] for row in self.sql(query)}

    def archive(self, attempt_id, name):
        """Each member of a stored archive, with its text if it is a file."""
        with zstandard.open(self.out / "artifacts" / attempt_id / name) as file, tarfile.open(None, "r|", file) as tar:
            return {each.name: tar.extractfile(each).read().decode() if each.isfile() else None for each in tar}

    def wait_for(self, query, seconds=90):
        until(lambda: (self.out / "cells.parquet").exists() and self.sql(query)[0][0], seconds)


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.1)


def containers(*flags):
    return subprocess.check_output(["docker", "ps", "-aq", *flags], text=True).split()
