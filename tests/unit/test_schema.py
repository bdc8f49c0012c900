"""The JSON Schemas for editors: they are current, take what Quadrat takes, and refuse typos."""

import json
import re
from pathlib import Path

import pytest
import yaml
from jsonschema import Draft7Validator
from quadrat.runner import init
from quadrat.runner.schema import FOLDER, schema_files
from quadrat.scoring import InputError

REPO = Path(__file__).parents[2]
SCHEMAS = {path.stem: json.loads(path.read_text("utf-8")) for path in FOLDER.glob("*.json")}
FILES = [path for path in sorted(REPO.glob("configs/**/*.yaml")) if path.parent != REPO / "configs/cluster"]
EXAMPLES = [
    pytest.param(text, id=f"{page.stem}-{number}")
    for page in [REPO / "README.md", *sorted(REPO.glob("docs/*.md"))]
    for number, text in enumerate(re.findall(r"^```yaml\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE))
    if not text.startswith("question:")  # a report's conclusions
]
BASE = {"tasks": "tasks/*", "axes": {"harness": ["noop", "oracle"]}, "sandbox": "local"}


class Loader(yaml.CSafeLoader): ...


Loader.add_constructor("tag:yaml.org,2002:timestamp", Loader.construct_scalar)


def as_an_editor_reads(text):
    """Keys and dates are text there."""
    return json.loads(json.dumps(yaml.load(text, Loader)))


def mistakes(kind, data):
    return [error.message for error in Draft7Validator(SCHEMAS[kind]).iter_errors(data)]


def write_matrix(project, text):
    """The text, and the keys of BASE that it lacks."""
    rest = {key: value for key, value in BASE.items() if key not in yaml.safe_load(text)}
    return as_an_editor_reads(project.write("matrix.yaml", yaml.safe_dump(rest) + text).read_text("utf-8"))


def test_the_files_are_current():
    saved = {path.name: path.read_text("utf-8") for path in FOLDER.iterdir()}
    assert saved == schema_files(), "run `python -m quadrat.runner.schema`"
    for schema in SCHEMAS.values():
        Draft7Validator.check_schema(schema)


def test_init_points_an_editor_at_them(tmp_path):
    init(tmp_path)
    named = {
        path.stem: path.parent / path.read_text("utf-8").split("\n")[0].removeprefix("# yaml-language-server: $schema=")
        for path in tmp_path.rglob("*.yaml")
    }
    assert {kind: json.loads(path.read_text("utf-8")) for kind, path in named.items()} == SCHEMAS


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.relative_to(REPO).as_posix())
def test_a_bundled_file_is_valid(path):
    data = as_an_editor_reads(path.read_text("utf-8"))
    assert not mistakes("checks" if set(data) == {"checks"} else "matrix", data)


@pytest.mark.parametrize("text", EXAMPLES)
def test_an_example_in_the_docs_is_valid(text):
    data = as_an_editor_reads(text)
    data = {"checks": data} if isinstance(data, list) else data
    assert not (mistakes("checks", data) if set(data) == {"checks"} else mistakes("matrix", BASE | data))


@pytest.mark.parametrize(
    "text",
    [
        "axes: {harness: noop}\nname: 2026\ntrials: '2'\nbudget_usd: $1,500\nexclude: {task: [a*], harness: noop}",
        "axes: {harness: [codex@1.2.3]}\nmodel: scripted/a\ngrader: scripted/b\nuser: ~\nworkflow: ~\nskills: ~",
        "limits: {time: 1h 30m, tokens: 200k, turns: ~, cost_usd: $50}\nsandbox: {name: local, memory: 4GB}",
        "harness: noop\naxes: {x: {no: {}, 1.10: ~, 2026-10-21: {env: {A: 1, B: true}}}}\nbaseline: {x: no}",
        "harness: noop\naxes: {x: [no, 1.10]}\nsetup: {by: x, no: a, 1.10: [b, {by: x, '*': c}]}",
        "limits: {by: harness, noop: {turns: {by: harness, noop: 3}}, oracle: {}}",
        "axes: {harness: [noop], x: {a: {by: harness, noop: {grader: {blind: 'yes'}}}}}",
        "axes: {harness: {a: noop, b: {name: oracle}, c: {harness: noop, setup: x}}, limits: {short: {turns: 1}}}",
        "prices: {a/b: {input: 1}}\nharness: noop\naxes: {x: {a: {prices: {a/b: {output: 2}}}}}",
        "files: matrix.yaml\nmcp: {a: run it, b: {url: 'http://localhost'}}\nprompts: [Go., {text: On., fresh: true}]",
        "checks: [tasks/more.yaml, {id: 1, run: true, timeout: {by: harness, '*': 5m}, when: {harness: noop}}]",
        "axes: {model: scripted/a}\nworkflow: {name: build-loop, rounds: 2, browser: false}",
        "axes: {model: scripted/a}\nworkflow: {name: own.py, its_option: 2}",
    ],
)
def test_it_takes_what_quadrat_takes(project, text):
    project.task("a")
    project.task("b")
    project.write("tasks/more.yaml", "checks: {id: more, run: x}")
    project.write("own.py", "async def work(place): ...")
    assert not mistakes("matrix", write_matrix(project, text))
    assert project.plan().cells


@pytest.mark.parametrize(
    "text",
    [
        "trails: 3",
        "trials: many",
        "limits: {turn: 3}",
        "limits: {by: harness, '*': {turn: 3}}",
        "grader: {combine: medain}",
        "sandbox: {name: local, memroy: 1GB}",
        "axes: {harness: {a: {name: noop, verison: 1}}}",
        "axes: {harness: [noop], x: {a: {modle: a/b}}}",
        "axes: {harness: [noop], limits: {short: {turn: 1}}}",
        "axes: {model: scripted/a}\nworkflow: {name: build-loop, round: 2}",
        "prices: {a/b: {input: 1, outptu: 2}}",
        "checks: [{id: a, run: x, need: tests}]",
    ],
)
def test_both_refuse_a_typo(project, text):
    project.task()
    assert mistakes("matrix", write_matrix(project, text))
    with pytest.raises(InputError):
        project.plan()


@pytest.mark.parametrize(
    "text",
    ["check: []", "checks: [{run: x}]", "checks: [{id: a, rn: x}]", "checks: {id: a, run: x, severity: blocker}"],
)
def test_a_typo_in_a_checks_file(text):
    assert mistakes("checks", as_an_editor_reads(text))
