"""A task folder: Harbor's files, and Quadrat's optional `workspace/`, `checks.yaml` and `persona.md`."""

import dataclasses
import re
from dataclasses import dataclass
from pathlib import Path

from pathspec import GitIgnoreSpec

from ...sandboxes.folder import Folder, Ignore, build_context
from ...scoring.errors import InputError
from ..checks.lists import Placed, task_checks
from ..matrices.team import Persona, read_persona
from ..reading.documents import read_text
from ..reading.reach import Reach, within
from .task_file import EnvironmentTable, StepTable, TaskFile, read_task_file

CANARY = re.compile(r"\A(?:[ \t]*(?:#.*canary.*|<!--.*canary.*-->[ \t]*)(?:\n|\Z))+(?:[ \t]*\n)*", re.IGNORECASE)
COMPOSE = "docker-compose.yaml"


@dataclass(frozen=True)
class Environment:
    settings: EnvironmentTable
    context: Folder | None = None
    """The folder that its image is built from."""
    compose: Path | None = None
    has_tests: bool = False
    """Its image comes with /tests."""
    files: Folder | None = None
    """A folder that defines no image goes into the working directory."""
    has_unread_compose: bool = False


@dataclass(frozen=True)
class Task:
    """A task, or one step of one."""

    name: str
    path: Path
    instruction: str
    file: TaskFile
    environment: Environment
    verifier_environment: Environment | None
    """Where the tests run, if not where the worker worked."""
    starting_files: tuple[Folder, ...]
    solution: Folder | None
    tests: Folder | None
    checks: tuple[Placed, ...] = ()
    persona: Persona | None = None
    steps: tuple["Task", ...] = ()
    step: StepTable | None = None
    step_tests: Folder | None = None
    """They go on top of the task's."""
    unknown_keys: tuple[str, ...] = ()
    has_history: bool = False
    """It has a trajectory.json to load into the worker."""
    reads_agent_logs: bool = False
    reads_own_log: bool = False
    """Its tests name these files of Harbor's, which are written only then."""

    @property
    def stages(self) -> tuple["Task", ...]:
        """Its steps, or else itself."""
        return self.steps or (self,)

    @property
    def folders(self) -> list[Folder]:
        """What trials upload."""
        own = filter(None, (*self.starting_files, self.solution, self.tests, self.step_tests))
        return [*own, *(folder for step in self.steps for folder in step.folders)]

    @property
    def has_tests(self) -> bool:
        if self.steps:
            return all(step.has_tests for step in self.steps)
        script = "test.bat" if self.file.environment.os.lower() == "windows" else "test.sh"
        is_in_image = bool(self.verifier_environment and self.verifier_environment.has_tests)
        return is_in_image or any(folder and script in folder.names for folder in (self.tests, self.step_tests))

    @property
    def has_solution(self) -> bool:
        return all(stage.solution and "solve.sh" in stage.solution.names for stage in self.stages)


def load_task(path: Path) -> Task:
    """Without the files of Quadrat's own that `with_own_files` reads."""
    file, reader = read_task_file(within(path, "task.toml")), _Reader(path)
    environment = reader.environment(file.environment, "environment")
    task = Task(
        name=str(file.task.get("name") or path.name),
        path=path,
        instruction="" if file.steps else _instruction(path, "."),
        file=file,
        environment=environment,
        verifier_environment=None if file.steps else reader.verifier(file, environment, None),
        starting_files=tuple(filter(None, (environment.files, reader.scan("workspace")))),
        solution=reader.scan("solution", "solve.sh"),
        tests=reader.scan("tests", "test.sh"),
        unknown_keys=tuple(dict.fromkeys(file.unknown_keys())),
        has_history=any(
            (folder / "trajectory.json").exists() for folder in [path, *(path / "steps" / s.name for s in file.steps)]
        ),
    )
    if steps := tuple(_load_step(task, step, reader) for step in file.steps):
        instruction = "\n\n".join(f"Step {n}:\n{step.instruction}" for n, step in enumerate(steps, 1))
        task = dataclasses.replace(task, steps=steps, instruction=instruction)
    task = task if steps else _with_logs(task)
    return dataclasses.replace(task, checks=task_checks(path, task.has_tests, None))


def with_own_files(task: Task, shared: tuple[Path, ...]) -> Task:
    checks = task_checks(task.path, task.has_tests, Reach(task.path, shared))
    return dataclasses.replace(task, checks=checks, persona=read_persona(within(task.path, "persona.md")))


def _load_step(task: Task, table: StepTable, reader: "_Reader") -> Task:
    home, file = f"steps/{table.name}", task.file.at(table)
    step = dataclasses.replace(
        task,
        instruction=_instruction(task.path, home),
        file=file,
        verifier_environment=reader.verifier(task.file, task.environment, table),
        starting_files=tuple(filter(None, [reader.scan(f"{home}/workdir", "setup.sh")])),
        solution=reader.scan(f"{home}/solution", "solve.sh") or task.solution,
        step=table,
        step_tests=reader.scan(f"{home}/tests", "test.sh"),
    )
    if not step.has_tests:
        raise InputError(f"{task.path / home}: nothing grades this step; add tests/test.sh here or to the task")
    return _with_logs(step)


def _instruction(root: Path, folder: str) -> str:
    if not (text := CANARY.sub("", read_text(path := within(root, f"{folder}/instruction.md")))).strip():
        raise InputError(f"{path}: it is empty")
    return text


def _with_logs(step: Task) -> Task:
    named = [repr((step.file.artifacts, step.file.verifier.collect)).encode()]
    texts = [text for folder in (step.tests, step.step_tests) if folder for text in folder.starts().values()] + named
    reads = {"reads_agent_logs": rb"/logs/agent|trajectory_|trajectory\.json", "reads_own_log": rb"test-stdout"}
    return dataclasses.replace(
        step, **{key: any(re.search(sign, text) for text in texts) for key, sign in reads.items()}
    )


class _Reader:
    def __init__(self, root: Path) -> None:
        self._root, path = root, root / ".harborignore"
        try:
            self._ignored = GitIgnoreSpec.from_lines(read_text(path).splitlines()) if path.exists() else None
        except ValueError as error:
            raise InputError(f"{path}: {error}") from None

    def scan(self, name: str, script: str | None = None) -> Folder | None:
        """`.harborignore` applies to tests and solutions."""
        ignored = self._ignored if script in ("test.sh", "solve.sh") else None
        if not (path := self._root / name).is_dir():
            return None
        return scan_within(
            self._root, path, lambda each: bool(ignored and ignored.match_file(f"{name}/{each}")), script
        )

    def environment(self, settings: EnvironmentTable, name: str) -> Environment:
        if not (folder := self.scan(name)):
            return Environment(settings)
        found = {each: within(self._root, f"{name}/{each}") for each in ("Dockerfile", COMPOSE) if each in folder.names}
        context = build_context(folder) if "Dockerfile" in found and not settings.docker_image else None
        is_unread = COMPOSE not in found and any(
            re.fullmatch(r"(docker-)?compose\.ya?ml", each) for each in folder.names
        )
        return Environment(settings, context, found.get(COMPOSE), False, None if found else folder, is_unread)

    def verifier(self, file: TaskFile, workers: Environment, step: StepTable | None) -> Environment | None:
        """Harbor's search: the step's image or `tests/`, the task's, and else a fresh copy of the worker's."""
        verifier = step.verifier.over(file.verifier) if step else file.verifier
        if not verifier.is_separate:
            return None
        settings = verifier.environment or file.environment
        places = [(step.verifier.environment, f"steps/{step.name}/tests")] if step else []
        for own, name in (*places, (file.verifier.environment, "tests")):
            named = settings.model_copy(update={"docker_image": own and own.docker_image})
            found = self.environment(named, name)
            if named.docker_image or found.context or found.compose:
                return dataclasses.replace(found, has_tests=True, files=None)
        named = settings.model_copy(update={"docker_image": file.environment.docker_image})
        return dataclasses.replace(workers, settings=named)


def scan_within(root: Path, path: Path, ignore: Ignore = lambda _: False, script: str | None = None) -> Folder:
    """A link that leads out would dangle in the sandbox, and following it would read this machine's files."""
    try:
        folder = Folder.scan(within(root, path), ignore, script)
        for link in (folder.path / name for name in folder.links):
            if link.exists() and not link.readlink().is_absolute() and not link.resolve().is_relative_to(folder.path):
                raise InputError(f"{link}: it is a link that leads out of {path.name}/; copy its target in")
        if script in folder.names:
            _refuse_windows_text(folder, str(script))
    except OSError as error:
        raise InputError(f"{error.filename}: {error.strerror}") from None
    return folder


def _refuse_windows_text(folder: Folder, script: str) -> None:
    """In a script, or in the shell scripts beside it that it names."""
    text = (folder.path / script).read_bytes()
    named = [name for name in folder.names if name.endswith(".sh") and name.rpartition("/")[2].encode() in text]
    for path in (folder.path / name for name in [script, *named * (script != "setup.sh")]):
        start = path.read_bytes()[:200] if path.is_file() else b""
        if b"\r\n" in start:
            raise InputError(f"{path}:1: it has Windows line endings, which bash cannot run; save it with LF")
        if start.startswith(b"\xef\xbb\xbf"):
            raise InputError(f"{path}:1: it starts with a byte-order mark, which hides its #! line; save it without")
