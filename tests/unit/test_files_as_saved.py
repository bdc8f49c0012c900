"""Files as editors save them and people type them."""

import os

import pytest
from project import Project
from quadrat.runner.options import dotenv
from quadrat.runner.reading.documents import MAX_FILE_BYTES
from quadrat.scoring import InputError

FILES = {
    "matrix.yaml": "tasks: mes tâches/*\nsandbox: local\nuser: scripted/b\ninstructions: ./règles du jeu.md\n"
    "axes:\n  model: [scripted/a]\n  façon:\n    très sûr:\n      setup: |\n        echo é\n        echo b\n",
    "règles du jeu.md": "Sois\nbref.\n",
    "mes tâches/café noir/instruction.md": "# canary\n\nÉcris\n42.\n",
    "mes tâches/café noir/checks.yaml": "checks:\n- id: ça va\n  run: |\n    cd .\n    true\n",
    "mes tâches/café noir/task.toml": '[agent]\ntimeout_sec = 9\n[environment.env]\nA = """é\nb"""\n',
    "mes tâches/café noir/persona.md": "---\nmax_turns: 3\n---\nTu es\nZoé.\n",
    ".env": 'LAB_A=é b\nexport LAB_B="c\nd"  # two lines\n',
}


def test_a_bom_crlf_and_the_folder_change_nothing(tmp_path):
    def read(folder, encoding, newline):
        project = Project(tmp_path / folder)
        for name, text in FILES.items():
            project.write(name, "").write_text(text, encoding, newline=newline)
        (cell,) = project.plan().cells
        with dotenv(project.path):
            variables = os.environ["LAB_A"], os.environ["LAB_B"]
        return cell.id, cell.rules, cell.task.name, cell.task.instruction, cell.team.persona.max_turns, variables

    clean = read("clean", "utf-8", "\n")
    assert clean[2:] == ("café noir", "Écris\n42.\n", 3, ("é b", "c\nd"))
    assert read("Zoé's évals [2]", "utf-8-sig", "\r\n") == clean


def test_values_stay_as_typed(project):
    values = ["no", "on", "1.10", "1.1", "2026-10-21", "010", "1:30"]
    project.task()
    text = f"tasks: tasks\nsandbox: local\nharness: noop\naxes:\n  setup: [{', '.join(values)}]"
    project.write("matrix.yaml", text)
    assert [(cell.labels["setup"], *cell.settings.setup) for cell in project.plan().cells] == [(v, v) for v in values]


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("\nKEY=secret\n# note\n\n\nexport KEY=secret", "PATH:6: 'KEY' is given twice; the first is at PATH:2"),
        ("A=1\n\nKEY: secret", "PATH:3: expected NAME=value"),
        ('KEY="secret\nA=1', "PATH:1: expected NAME=value"),
        ("KEY=\nsecret", "PATH:2: expected NAME=value"),
    ],
)
def test_a_mistake_in_dotenv_is_placed_and_never_quoted(project, text, says):
    path = project.write(".env", text)
    with pytest.raises(InputError) as error:
        project.plan()
    assert str(error.value).replace(str(path), "PATH").startswith(says)
    assert "secret" not in str(error.value)


def test_a_no_break_space_is_named(project):
    project.write("matrix.yaml", "name:\xa0pasted\ntasks: tasks\n")
    with pytest.raises(InputError, match=r"matrix\.yaml:2: .*no-break spaces"):
        project.plan()


@pytest.mark.parametrize("name", FILES)
def test_a_file_that_is_too_large(project, name):
    for each, text in FILES.items():
        project.write(each, text)
    os.truncate(project.root / name, MAX_FILE_BYTES + 1)
    with pytest.raises(InputError, match=f"{name}: larger than the limit of 10 MB"):
        project.plan()


@pytest.mark.parametrize(
    ("keys", "says"),
    [
        ({"trials": "2M"}, "2,000,000 trials are more than the limit"),
        ({"axes": {f"x{n}": {"a": {}, "b": {}} for n in range(40)}}, "arms are more than the limit"),
    ],
)
def test_a_matrix_that_is_too_large(project, keys, says):
    project.task()
    project.matrix(**keys)
    with pytest.raises(InputError, match=says):
        project.plan()
