"""One function for each command. Each imports only what it needs, so that the quick ones start quickly."""

import dataclasses
import shlex
import sys
from argparse import Namespace
from collections import defaultdict
from typing import TYPE_CHECKING

from ..scoring.wording import plural
from .text import aligned, one_line, plain, trouble

if TYPE_CHECKING:
    from ..cluster import Outcome
    from ..runner import Options
    from ..scoring.results import Location

INCOMPLETE = 3


def _options(arguments: Namespace) -> "Options":
    from ..runner import Options

    only = defaultdict(list)
    for axis, values in arguments.only:
        only[axis] += values
    given = {name: value for name, value in vars(arguments).items() if name in Options.__dataclass_fields__}
    return dataclasses.replace(Options(**given), only=only)


def init(arguments: Namespace) -> None:
    from ..runner import init

    matrix = init(arguments.folder)
    print(plain(f"Wrote {matrix} and a task beside it. Next: quadrat run {shlex.quote(str(matrix))}"))


def demo(arguments: Namespace) -> int:
    from ..runner import Options, demo_matrix, gate, plan
    from .gate import print_gate

    matrix = demo_matrix(arguments.name)
    trouble(f"The matrix is {matrix}")
    options = Options(out=arguments.out or f"results/demo-{arguments.name}")
    code, planned = _run(matrix, options), plan(matrix, options)
    if any(rule.severity != "advisory" for cell in planned.cells for rule in cell.rules):
        for axis, baseline in planned.matrix.launch.baseline.items():
            for label in (label for label in planned.matrix.axes[axis] if label != baseline):
                print(f"\n$ quadrat gate {shlex.join([str(matrix), '--out', planned.out])} --only {axis}={label}")
                files = (f"{planned.out}/gate-{label}.{suffix}" for suffix in ("md", "xml"))
                print_gate(gate(matrix, dataclasses.replace(options, only={axis: label})), *files)
    return code


def plan(arguments: Namespace) -> None:
    from ..runner import plan
    from .plan import print_plan

    print_plan(made := plan(arguments.matrix, _options(arguments)))
    vars(made)["cycle"] = made  # so that it is not freed object by object, which for a large one takes half a second


def prepare(arguments: Namespace) -> int:
    from ..runner import prepare

    images = prepare(arguments.matrix, _options(arguments), trouble)
    failures = {str(image): None for image in images.values() if isinstance(image, Exception)}
    for failure in failures:
        trouble(f"error: {failure}")
    if not failures:
        print(f"Ready to run {plural(len(images), 'cell')}.")
    return INCOMPLETE if failures else 0


def run(arguments: Namespace) -> int:
    return (_detach if arguments.detach else _run)(arguments.matrix, _options(arguments))


def _detach(matrix: "Location", options: "Options") -> int:
    from ..cluster import detach
    from .status import print_detached

    print_detached(detached := detach(matrix, options, trouble))
    return detached.exit_code or 0


def _run(matrix: "Location", options: "Options") -> int:
    from ..cluster.startup.ray_session import head_start
    from ..runner.options import dotenv

    with dotenv(matrix), head_start(options.address):  # before the slow imports
        from ..cluster import run
        from .grid import print_reduction
        from .progress import watching

        said: list[str] = []
        with watching() as watcher:
            outcome = run(
                matrix, options, dataclasses.replace(watcher, say=lambda line: said.append(line) or trouble(line))
            )
    print_reduction(outcome.out, said=said if sys.stdout.isatty() and sys.stderr.isatty() else ())
    folder = shlex.quote(outcome.out)
    trouble(f"Results are in {folder}. Next: quadrat report {folder}, or for one trial: quadrat show {folder} CELL/N")
    return _exit_code(outcome)


def _exit_code(outcome: "Outcome") -> int:
    for task, reason in outcome.refused.items():
        trouble(one_line(f"Refused to regrade {task}: {reason} Use `quadrat exclude` to have its trials run anew."))
    if outcome.missing:
        why = f"The run stopped: {one_line(outcome.stopped)}." if outcome.stopped else "`reduce` lists the causes."
        trouble(f"Incomplete: {plural(outcome.missing, 'trial')} missing. {why} The same command goes on from here.")
    return INCOMPLETE if outcome.missing else 0


def check(arguments: Namespace) -> int:
    from ..cluster import check
    from .grading import print_proof
    from .progress import watching

    with watching() as watcher:
        proof = check(arguments.matrix, _options(arguments), watcher)
    print_proof(proof)
    return 0 if proof.passed else 1


def regrade(arguments: Namespace) -> int:
    from ..cluster import regrade
    from .grading import print_moves
    from .progress import watching

    with watching() as watcher:
        regraded = regrade(arguments.matrix, _options(arguments), watcher)
    print_moves(regraded)
    return _exit_code(regraded.outcome)


def gate(arguments: Namespace) -> int:
    from ..runner import gate
    from .gate import print_gate

    return print_gate(gate(arguments.matrix, _options(arguments)), arguments.markdown, arguments.junit)


def exclude(arguments: Namespace) -> None:
    from ..scoring import exclude, include

    if arguments.undo:
        attempt = include(arguments.folder, arguments.trial)
        print(f"It counts again, as {attempt['cell_id'][:6]}/{attempt['trial']}.")
    else:
        exclude(arguments.folder, arguments.trial, arguments.reason)
        print(plain(f"{arguments.trial} is left out; the next run replaces it."))


def reduce(arguments: Namespace) -> None:
    from ..scoring import InputError, composite, figures, noise
    from .compare import print_composite, print_figures, print_noise
    from .grid import print_reduction

    folder, format, metric = arguments.folder, arguments.format, arguments.metric
    if (arguments.k and arguments.by is None) or ((arguments.scaling or arguments.anchor) and not arguments.weights):
        raise InputError("-k goes with --by, and --scaling and --anchor go with --weights")
    if arguments.by is not None:
        print_figures(figures(folder, arguments.by, metric, arguments.k), format)
    elif arguments.noise:
        print_noise(noise(folder, metric), format)
    elif arguments.weights:
        scaling, anchors = arguments.scaling or "fixed", dict(arguments.anchor or ())
        print_composite(composite(folder, arguments.weights, scaling, anchors), format)
    else:
        print_reduction(folder, format, metric)


def compare(arguments: Namespace) -> None:
    from ..scoring import compare
    from .compare import print_comparison

    against, baseline = arguments.against, dict(arguments.baseline)
    found = compare(arguments.folder, against, baseline, arguments.metric, arguments.margin, arguments.generalize)
    print_comparison(found, arguments.format)


def report(arguments: Namespace) -> None:
    from ..scoring import InputError, report

    given = {name: getattr(arguments, name) for name in ("against", "conclusions", "weights", "out")}
    scaling, anchors = arguments.scaling or "fixed", dict(arguments.anchor or ())
    if (arguments.scaling or anchors) and not arguments.weights:
        raise InputError("--scaling and --anchor go with --weights")
    print(plain(report(arguments.folder, **given, scaling=scaling, anchors=anchors)))


def export(arguments: Namespace) -> None:
    from ..scoring import export

    for path in export(arguments.folder, format=arguments.format, out=arguments.out):
        print(plain(str(path)))


def show(arguments: Namespace) -> None:
    from .trial import print_trial

    print_trial(arguments.folder, arguments.trial, arguments.full)


def status(arguments: Namespace) -> None:
    from ..cluster import status
    from .status import print_status

    print_status(status(arguments.folder, arguments.address))


def logs(arguments: Namespace) -> None:
    from ..cluster import logs

    for line in logs(arguments.folder, arguments.address, arguments.follow):
        print(plain(line), flush=True)


def stop(arguments: Namespace) -> None:
    from ..cluster import stop

    was_running = stop(arguments.folder, arguments.address)
    print("Stopped. The same `run` command goes on from here." if was_running else "No run is writing there.")


def reap(arguments: Namespace) -> None:
    from ..cluster import reap

    for name, ended in reap(arguments.folder).items():
        print(f"{name}: ended {plural(ended, 'orphan')}")


def doctor(arguments: Namespace) -> int:
    from ..runner import doctor

    findings, lacking = doctor(arguments.sandbox), "FAILED" if arguments.sandbox else "missing"
    for line in aligned(["ok" if each.ok else lacking, each.subject, each.detail] for each in findings):
        print(line)
    return int(bool(arguments.sandbox) and not all(each.ok for each in findings))
