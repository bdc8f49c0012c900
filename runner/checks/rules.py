"""From a cell's checks to its rules. A rule's hash covers what the check does, so a change regrades just that."""

import functools
import hashlib
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ...sandboxes import Folder
from ...scoring.checks import TESTS, Rule
from ...scoring.storage.catalog import fingerprint
from ..tasks.task import Task
from ..tasks.variables import fill
from .check import KINDS, Check
from .kinds import source_of

if TYPE_CHECKING:
    from ..cells.cell import Cell

_COUNTING = {
    "id",
    "title",
    "group",
    "weight",
    "severity",
    "needs",
    "fatal",
    "floor",
    "all_of",
    "metric",
    "at_least",
    "at_most",
}
_ROAMS = re.compile(rb"/tests(?!/[\w/-]+\.\w)|__file__|__dirname|dirname|BASH_SOURCE|\$\{?0")
"""Signs that a file looks around the folder, rather than at files that it names."""


def rules_of(cell: "Cell") -> list[Rule]:
    rules: dict[str, Rule] = {}
    for check in cell.checks:
        grader = cell.settings.grader
        rules[check.id] = Rule(
            **{key: getattr(check, key) for key in _COUNTING},
            hash=fingerprint([_action(check, cell), [rules[need].hash for need in check.needs]]),
            kind="derived" if check.all_of or check.metric else check.kind,
            repeats=(check.repeats or grader.repeats) if check.judge else 1,
            combine="mean" if check.severity == "forbidden" else grader.combine,  # a median would hide a sighting
            main=cell.settings.main_metric,
        )
    return list(rules.values())


def _action(check: Check, cell: "Cell") -> list[Any]:
    keys = {check.kind, *KINDS[check.kind]} - {"repeats", "blind", "browser", "python"}
    said = check.model_dump(mode="json", include=keys, exclude_defaults=True)
    if check.judge:
        return [said, cell.grader and cell.grader.identity, cell.is_blind(check) and cell.markers]
    verifier, script = cell.task.file.verifier, check.script
    files = _test_files(check, cell.checks, cell.task.tests) if cell.task.tests else None
    return [
        said,
        [script.text, script.function, script.modules] if script else check.use and source_of(check.use),
        check.severity == "forbidden",  # which reads exit codes and assertions differently
        files,
        verifier.timeout_sec,
        verifier.user,
        fill(verifier.env | cell.settings.grader.env, cell.variables.marks),
        *filter(None, [_setting(cell, cell.task, 0, check)]),
        *(_of_step(cell, step, number, check) for number, step in enumerate(cell.task.steps) if check.kind == TESTS),
    ]


def _setting(cell: "Cell", step: Task, number: int, check: Check) -> dict[str, Any]:
    """Where it runs, as far as that is not where the worker worked."""
    marks, network = cell.variables.marks, step.file.verifier.network
    found: dict[str, Any] = {"judges": sorted(cell.judges), "network": cell.spec.policies and network and str(network)}
    if check.kind == TESTS and (environment := step.verifier_environment):
        site, given = cell.sites[str(number)], environment.settings
        images = [cell.image_ids[str(number)], environment.files and environment.files.digest]
        found["apart"] = [images, site.compose.identity, given.model_dump(exclude_defaults=True), str(network)]
        found["env"] = fill(given.env, marks)
    return {key: value for key, value in found.items() if value}


def _of_step(cell: "Cell", step: Task, number: int, check: Check) -> list[Any]:
    verifier, strategy = step.file.verifier, step.file.multi_step_reward_strategy
    own = [step.step_tests and step.step_tests.digest, step.step and [step.step.name, step.step.min_reward], strategy]
    env = fill(verifier.env, cell.variables.marks)
    return [
        *own,
        verifier.timeout_sec,
        verifier.user,
        env,
        _setting(cell, step, number, check),
        cell.settings.main_metric,
    ]


def _test_files(check: Check, checks: Sequence[Check], tests: Folder) -> str:
    """A hash of the files in tests/ that a check may read: all, but for those that are plainly other checks' own."""
    own, scripts = _named(check, tests), {name for each in checks if each.script for name in _named(each, tests)}
    # A command that names a folder, or no file, can reach any of them, though hardly a browser or Python check's.
    is_specific = check.script or (own and len(re.findall(r"\btests\b", check.run or "")) == len(own))
    others = ({name for each in checks for name in _named(each, tests)} if is_specific else scripts) - set(own)
    if not others:
        return tests.digest
    files, reached = _contents(tests), True
    while reached:
        texts = [text for name, (_, text) in files.items() if name not in others]
        reached = {other for other in others if any(_mentions(text, other) for text in texts)}
        reached |= others - scripts if any(map(_ROAMS.search, texts)) else set()
        others -= reached
    return fingerprint({name: digest for name, (digest, _) in files.items() if name not in others})


def _named(check: Check, tests: Folder) -> list[str]:
    if check.script:
        inside = check.script.path.is_relative_to(tests.path)
        return [str(check.script.path.relative_to(tests.path))] if inside else []
    return [name for name in re.findall(r"/tests/([\w./-]*\w)", check.run or "") if name in tests.names]


def _mentions(text: bytes, name: str) -> bool:
    file = name.rpartition("/")[2].encode()
    return file in text or bool(re.search(rb"(import|from)\b.*\b" + re.escape(file.partition(b".")[0]) + rb"\b", text))


@functools.lru_cache(maxsize=8)
def _contents(folder: Folder) -> dict[str, tuple[str, bytes]]:
    """Each file's hash, and its start."""
    found = {}
    for name, start in folder.starts().items():
        with (folder.path / name).open("rb") as file:
            found[name] = hashlib.file_digest(file, "sha256").hexdigest(), start
    return found
