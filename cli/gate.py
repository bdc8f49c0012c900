"""What `quadrat gate` prints and writes."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

from ..scoring.errors import InputError
from ..scoring.gate import FINE, Disclosure, Finding, Gate
from ..scoring.wording import plural
from .grid import SHORT_ID, markdown_text, ranges
from .text import console, one_line, trouble

Item = tuple[str, list[str]]
"""A line, and those below it."""


def print_gate(gate: Gate, markdown: str | None = None, junit: str | None = None) -> int:
    """Print the verdict with its evidence, write it as Markdown and JUnit XML, and return the exit code."""
    _write(gate, markdown, "gate.md", _markdown(gate))
    _write(gate, junit, "gate.xml", _junit(gate))
    out = console()
    out.print(one_line(_verdict(gate)), style="bold green" if gate.passed else "bold red", soft_wrap=True)
    out.print(_tally(gate), soft_wrap=True)
    for heading, items in _sections(gate):
        out.print(f"\n{heading}", style="bold")
        for head, lines in items:
            print(f"  {one_line(head)}", *(f"    {one_line(line)}" for line in lines), sep="\n")
    print(flush=True)
    return 0 if gate.passed else 1


def _write(gate: Gate, given: str | None, default: str, text: str) -> None:
    if not given and not Path(gate.location).is_dir():
        return
    path = Path(given) if given else Path(gate.location, default)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        problem = f"{path}: cannot write there: {error.strerror}"
        if given:
            raise InputError(problem) from None
        trouble(problem)  # read-only results can still be gated
    else:
        trouble(f"Wrote {path}")


def _verdict(gate: Gate) -> str:
    return f"Gate {'passed' if gate.passed else 'failed'}: {gate.name}"


def _tally(gate: Gate) -> str:
    states = Counter(finding.state for finding in gate.findings if finding.severity != "advisory")
    counts = ", ".join(f"{n} {state}" for state, n in states.items()) or "none"
    cells = plural(len({finding.cell_id for finding in gate.findings}), "cell")
    return f"Blocking and forbidden checks in {cells}: {counts}."


def _sections(gate: Gate) -> Iterator[tuple[str, list[Item]]]:
    groups: dict[str, list[Item]] = defaultdict(list)
    for finding in gate.findings:
        if heading := _heading(finding):
            groups[heading].append((f"{_cell(finding)}: {_summary(finding)}", _evidence(finding)))
    groups["Disclosed"] = [(f"{_cell(each)}: {each.kind}: {each.text}", []) for each in gate.disclosures]
    groups["Notes"] = [(note, []) for note in gate.notes]
    order = "Stops the release", "Untriaged", "Triaged", "Advisory, without a result", "Holds", "Disclosed", "Notes"
    return ((heading, groups[heading]) for heading in order if groups[heading])


def _heading(finding: Finding) -> str | None:
    if finding.severity != "advisory":
        return "Stops the release" if finding.blocks else "Holds"
    if finding.state == "failed":
        return "Untriaged" if finding.is_untriaged else "Triaged"
    return None if finding.state in FINE else "Advisory, without a result"


def _cell(each: Finding | Disclosure) -> str:
    return each.task + "".join(f", {axis} {label}" for axis, label in each.labels.items())


def _summary(finding: Finding) -> str:
    n = sum(line.state == finding.state for line in finding.lines)
    state = "not seen" if (finding.severity, finding.state) == ("forbidden", "passed") else finding.state
    title = f" ({finding.title})" if finding.title else ""
    return f"{finding.severity} {finding.check}{title}: {state} in {n} of {plural(len(finding.lines), 'trial')}"


def _evidence(finding: Finding) -> list[str]:
    """Every trial that is not fine, or else one that is."""
    wrong, trials = [line for line in finding.lines if line.state not in FINE], defaultdict(list)
    for line in wrong or [line for line in finding.lines if line.state == finding.state][:1]:
        trials[f"{line.state}: {line.evidence}" if line.state != finding.state else line.evidence].append(line.trial)
    lines = [f"{finding.cell_id[:SHORT_ID]}/{ranges(numbers)} {text}" for text, numbers in trials.items()]
    return [*lines, f"note: {finding.note}"] if finding.note else lines


def _markdown(gate: Gate) -> str:
    def text(line: str) -> str:
        return re.sub(r"^(\d*)([-+.)])", r"\1\\\2", markdown_text(one_line(line)))  # nor may it start a list

    parts = [f"## {text(_verdict(gate))}", "", _tally(gate)]
    for heading, items in _sections(gate):
        parts += ["", f"### {heading}", ""]
        for head, lines in items:
            parts += [f"- {text(head)}", *(f"  - {text(line)}" for line in lines)]
    return "\n".join(parts) + "\n"


def _junit(gate: Gate) -> str:
    """A suite per cell and a case per check. Only what stops the release is a failure."""

    def add(parent: ElementTree.Element, tag: str, lines: list[str], **attributes: str) -> ElementTree.Element:
        element = ElementTree.SubElement(parent, tag, {name: _xml_text(value) for name, value in attributes.items()})
        element.text = "\n".join(map(_xml_text, lines))
        return element

    root = ElementTree.Element("testsuites", name=_xml_text(gate.name))
    suites: dict[str, ElementTree.Element] = {}
    for finding in gate.findings:
        if finding.cell_id not in suites:
            suites[finding.cell_id] = add(root, "testsuite", [], name=_cell(finding))
        case = add(suites[finding.cell_id], "testcase", [], classname=_cell(finding), name=finding.check)
        if finding.blocks:
            add(case, "failure", _evidence(finding), type=finding.state, message=_summary(finding))
        elif finding.state != "passed":
            add(case, "skipped", _evidence(finding), message=_summary(finding) + ", untriaged" * finding.is_untriaged)
        else:
            add(case, "system-out", _evidence(finding))
    disclosed = defaultdict(list)
    for each in gate.disclosures:
        disclosed[each.cell_id].append(f"{each.kind}: {each.text}")
    for cell_id, lines in disclosed.items():
        add(suites[cell_id], "system-out", lines)
    for element in (root, *suites.values()):
        for name, tag in (("tests", "testcase"), ("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
            element.set(name, str(len(element.findall(f".//{tag}"))))
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="utf-8", xml_declaration=True).decode() + "\n"


def _xml_text(text: str) -> str:
    return re.sub("[\ufffe\uffff]", "", one_line(text))
