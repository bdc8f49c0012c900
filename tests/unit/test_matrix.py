"""Matrix, task and checks files: what they expand to, what identifies a cell, and what is said of mistakes."""

import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from quadrat.runner.reading import units
from quadrat.runner.reading.documents import read_yaml, typed
from quadrat.scoring import InputError

HEAD = "tasks: [tasks/*]\nsandbox: local\n"


def cells(project, text, **options):
    project.write("matrix.yaml", HEAD + text)
    return project.plan(**options).cells


def test_patches_links_exclude_and_only(project):
    project.task("a")
    project.task("b")
    text = """
limits: {turns: 9, time: 1h30m}
axes:
  harness: [builtin, noop]
  tier:
    no: {model: {by: harness, builtin: scripted/small, noop: ~}, limits: {turns: 3}}
    1.10: {model: scripted/large}
exclude:
  - {harness: noop, tier: 1.*}
  - {task: b, harness: noop}
"""
    made = [(c.task.name, *c.labels.values(), c.settings.model, c.worker.limits.turns) for c in cells(project, text)]
    assert made == [
        ("a", "builtin", "no", "scripted/small", 3),
        ("a", "builtin", "1.10", "scripted/large", 9),
        ("a", "noop", "no", None, 3),
        ("b", "builtin", "no", "scripted/small", 3),
        ("b", "builtin", "1.10", "scripted/large", 9),
    ]
    (chosen,) = cells(project, text, only={"task": "b", "tier": ["1.10"]})
    assert (chosen.worker.limits.time, chosen.id) == (5400, cells(project, text)[-1].id)


@pytest.mark.parametrize(
    ("text", "line", "says"),
    [
        ("trails: 3\naxes: {}", 3, "did you mean 'trials'?"),
        ("axes:\n  x:\n    a: {limits: {turn: 3}}", 5, "'limits.turn'; did you mean 'turns'?"),
        ("axes:\n  x:\n    a: {harness: noop, sandbox: {memroy: 1GB}}", 5, "did you mean 'memory'?"),
        ("axes:\n  modle: [a/b]", 4, "did you mean 'model'?"),
        ("axes:\n  harness: [noop,\n    oracel]", 5, "did you mean 'oracle'?"),
        ("axes:\n  Status: {a: {}}", 4, "like a column"),
        ("axes:\n  model: [a/b]\n  tier:\n    low: {model: c/d}", 6, "'model' (PATH:4) and 'tier' both set model"),
        ("axes:\n  sandbox: [local]\n  size:\n    big: {sandbox: {name: docker}}", 6, "both set sandbox.name"),
        ("axes: {harness: [noop]}\nexclude:\n  - {harnes: noop}", 5, "did you mean 'harness'?"),
        ("axes: {harness: [noop]}\nbaseline: {harness: nop}", 4, "did you mean 'noop'?"),
        (
            "axes: {harness: [noop, oracle]}\nmodel: {by: harness, noop: a/b}",
            4,
            "nothing is given for harness 'oracle'",
        ),
        ("axes: {harness: [noop]}\nlimits:\n  time: soon", 5, "not a duration"),
        ("axes: {harness: [noop]}\ntrials: 0", 4, "greater than 0"),
        ("axes: {harness: [noop]}\ntrials: 1\ntrials: 2", 5, "given twice"),
        ("axes: {harness: [noop, noop]}", 3, "twice"),
        ("axes: {harness: [builtin]}", 3, "needs a model"),
        ("axes: {model: [antropic/x]}", 3, "did you mean 'anthropic'?"),
        ("axes: {harness: [noop]}\nprices:\n  a/b: {input: 1, outptu: 2}", 5, "did you mean 'output'?"),
        ("axes: {harness: [noop]}\ninstructions: ./gone.md", 4, "does not exist"),
        ("axes: {harness: [noop]}\ninstructions: matrix.yml", 4, "did you mean 'matrix.yaml'?"),
        ("axes:\n  harness: [noop]\n  tip: {a: {instructions: Test it, then code.}}", 5, "quote the text"),
        ("axes:\n\tharness: [noop]", 4, "not tabs"),
        ("axes: " + "[" * 50 + "]" * 50, 3, "nested deeper"),
        (
            "a: &a [1,1,1,1,1,1,1,1,1]\n"
            + "".join(f"{n}: &{n} [{f'*{m},' * 99}]\n" for m, n in zip("abc", "bcd", strict=True)),
            6,
            "values",
        ),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_mistake_is_placed_and_explained(project, text, line, says):
    project.task()
    with pytest.raises(InputError) as error:
        cells(project, text)
    assert str(error.value).startswith(f"{project.path}:{line}: ")
    assert says.replace("PATH", str(project.path)) in str(error.value)


@pytest.mark.parametrize(
    ("name", "text", "says"),
    [
        ("checks.yaml", "checks:\n- {id: a, run: x}\n- {id: b, run: x, need: a}", "checks.yaml:3: unknown key"),
        ("checks.yaml", "checks:\n- {id: a, run: x, needs: b}\n- {id: b, run: x, needs: a}", "need each other"),
        ("checks.yaml", "checks:\n- {id: a, run: x}\n- {id: a, run: y}", "checks.yaml:3: there is already"),
        ("checks.yaml", "checks:\n- {id: a}", "exactly one of"),
        ("checks.yaml", "checks:\n- {id: a, judge: x}", "needs `grader"),
        ("checks.yaml", "checks:\n- {id: a, run: x, when: {harness: [Noop]}}", "did you mean 'noop'"),
        ("checks.yaml", "checks:\n- {id: a, run: x, when: {arm: b}, severity: blocking}", "no axis 'arm'"),
        ("task.toml", "[agent]\ntimeout_sec = ", "task.toml"),
        ("task.toml", "[environment]\ncpus = 'many'", "task.toml:2: environment.cpus"),
        ("tests/test.sh", "#!/bin/bash\r\n", "Windows line endings"),
    ],
)
def test_a_mistake_in_a_task(project, name, text, says):
    project.task(files={name: text})
    with pytest.raises(InputError, match=says):
        cells(project, "axes: {harness: [noop]}")


def test_what_identifies_a_cell(project):
    def identity(extra="", **task):
        project.task(**task)
        (cell,) = cells(project, "axes: {model: [scripted/a]}\n" + extra)
        return cell.id, cell.rules[0].hash

    first = identity()
    assert identity("trials: 5\nconcurrency: 2\nlimits: {time: 120m}", solve="other") == first
    changed_tests = identity(test="other")
    assert (changed_tests[0] == first[0], changed_tests[1] == first[1]) == (True, False)
    others = [identity(text)[0] for text in ("limits: {turns: 1}", "params: {seed: 1}", "instructions: Go.")]
    others += (
        identity(instruction="other")[0],
        identity(files={"workspace/a": "1"})[0],
        identity(toml="agent.user=0")[0],
    )
    assert len({first[0], *others}) == 7


TEXT = st.text(st.characters(codec="utf-8", exclude_categories=["Cc"]), max_size=8).filter(lambda text: text != "<<")
LEAVES = st.none() | st.booleans() | st.integers() | st.floats(-1e9, 1e9).map(lambda x: round(x, 3)) | TEXT
DATA = st.recursive(LEAVES, lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner), max_leaves=10)


@given(
    st.dictionaries(TEXT, DATA, max_size=4), st.sampled_from(["utf-8", "utf-8-sig"]), st.sampled_from(["\n", "\r\n"])
)
def test_json_reads_back_however_it_is_saved(tmp_path_factory, data, encoding, newline):
    path = tmp_path_factory.getbasetemp() / "data.yaml"
    text = json.dumps(data, indent=1, ensure_ascii=False)
    try:
        yaml.safe_load(text)
    except yaml.YAMLError:
        return  # a character that YAML forbids
    path.write_text(text, encoding, newline=newline)
    assert typed(read_yaml(path)) == yaml.safe_load(text)


@given(st.text("ab:-[]{}&*<,'\n\t !|?", max_size=40))
def test_any_text_is_read_or_refused_with_its_place(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "noise.yaml"
    path.write_text(text)
    try:
        assert isinstance(read_yaml(path), dict)
    except InputError as error:
        assert str(error).startswith(f"{path}:")


@given(st.integers(0, 99), st.integers(0, 59), st.integers(1, 10**7))
def test_units(hours, minutes, number):
    assert (
        units.seconds(f"{hours}h {minutes}m")
        == units.seconds(f"{hours * 60 + minutes} minutes")
        == hours * 3600 + minutes * 60
    )
    assert units.dollars(f"${number:,}.50") == units.dollars(f"{number}.5 USD") == number + 0.5
    assert units.megabytes(f"{number}GB") == units.megabytes(f"{number * 1024} MiB") == number * 1024
    assert units.count(f"{number / 1000}k") == units.count(f"{number:,}") == number


@pytest.mark.parametrize(
    ("read", "text"),
    [("dollars", "1,50"), ("dollars", "-1"), ("megabytes", "4"), ("seconds", "1h30"), ("count", "1.5")],
)
def test_ambiguous_units_are_refused(read, text):
    with pytest.raises(ValueError, match="is not"):
        getattr(units, read)(text)
