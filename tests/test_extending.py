"""The examples of docs/extending.md, installed as a package of their own."""

import os
import re
import tomllib
from pathlib import Path

import pytest

PAGE = (Path(__file__).parents[1] / "docs/extending.md").read_text()


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


@pytest.fixture(autouse=True)
def installed(project, monkeypatch):
    for source in blocks("python"):
        project.write(f"site/{source.split()[1]}", source)
    groups = tomllib.loads(blocks("toml")[0])["project"]["entry-points"]
    points = (f"[{group}]\n{name} = {target}\n" for group in groups for name, target in groups[group].items())
    project.write("site/mine-1.dist-info/entry_points.txt", "".join(points))
    project.write("site/mine-1.dist-info/METADATA", "Name: mine\nVersion: 1\n")
    monkeypatch.setenv("PYTHONPATH", f"{project.root / 'site'}:{os.environ['PYTHONPATH']}")


def test_the_harness_works_on_the_back_end_and_the_check_grades_it(project):
    project.task("short", instruction="42")
    project.task("long", instruction="1\n2\n3\n4")
    project.write("matrix.yaml", blocks("yaml")[0])
    project.cli("run", "matrix.yaml", "--out", project.out)
    brief = "select task, value, evidence from scores where metric = 'brief'"
    assert project.by(brief) == {"short": (1, "answer has 1 lines"), "long": (0, "answer has 4 lines")}
    assert project.by("select task, reward from trials") == {"short": 1, "long": 0}

    check = project.root / "site/short_check.py"
    check.write_text(check.read_text().replace("return 0 <", "return 1 / 0 <"))
    project.cli("regrade", "matrix.yaml", "--out", project.out, code=3)
    assert project.sql("select distinct reward, ungraded like '%ZeroDivisionError%' from trials") == [(None, True)]

    project.write("matrix.yaml", blocks("yaml")[0].replace("lines: 3", "line: 3"))
    assert "matrix.yaml:6: options.line" in project.cli("plan", "matrix.yaml", code=2).stderr


def test_the_back_end_conforms(project):
    assert "FAILED" not in project.cli("doctor", "--sandbox", "cli").stdout
