"""Planner, generator and evaluator. It uses only what any user's workflow can."""

from collections.abc import Mapping
from dataclasses import dataclass

from ...scoring.checks import REWARD
from ..checks.check import Check
from ..grading.verdict import Verdict
from ..matrices.team import LoopOptions
from ..trials.conversation import Conversation
from ..trials.work import Work
from .workplace import Workplace

FOLDER = ".build-loop"
NEGOTIATIONS = 2
PLAN = """\
You are the planner. Expand this request into a product spec: who it is for, each feature and how it behaves, and an
order of sprints. Say what to build, not how. Change no file. Your reply is the spec.

{request}"""
BUILD = "You are the generator. Build what this spec asks for, and commit to git as you go.\n\n{spec}\n\n"
PROPOSE = """\
Before you build sprint {sprint}, write its contract to {path}: the behaviours, how each is tested, what fails it, and
the non-goals. Write no code yet."""
REVIEW = "You are the evaluator. Change no file. The spec:\n\n{spec}\n\nThe contract that is proposed:\n\n{contract}"
EVALUATE = """\
You are the evaluator, and hard to please. The working directory is a copy of the work so far. Start the app and use
it{tools}; do not take the code's word for what works, and do not repair it. Score it against the whole spec. Your
evidence is all that the generator will hear, so say what is wrong and where.

The spec:

{spec}

{contract}"""
REVISE = """\
The evaluator scored this version {score:.1f} of 10; the best so far has {best:.1f}.
{findings}
Refine it if the scores are rising. If they are not, pivot to another approach."""
AGREED = Check(
    id="agreed",
    judge="The contract is a real step towards the spec. It has behaviours, their tests, what fails it, and non-goals.",
)
MET = Check(id="contract", judge="Every behaviour in the contract works.")
COMMIT = "git init -q; git add -A; git -c user.name=generator -c user.email=generator@localhost commit -qm 'Round {}'"


@dataclass(frozen=True)
class Version:
    work: Work
    score: float
    meets_floors: bool

    def beats(self, other: "Version | None") -> bool:
        return not other or (self.meets_floors, self.score) > (other.meets_floors, other.score)


async def build_loop(place: Workplace) -> None:
    options: LoopOptions = place.options
    if options.evaluator:
        await place.save()  # where that cannot be done, before anything is spent
    generator, spec = await place.session("generator"), place.instruction
    if options.planner:
        spec = await place.talk(await place.session("planner"), PLAN.format(request=spec)) or spec
    await place.write(f"{FOLDER}/spec.md", spec)
    prompt, contract, sprint, best, stale, is_best = BUILD.format(spec=spec), "", 0, None, 0, False
    try:
        for number in range(1, options.rounds + 1):
            spent, is_best = place.spent_usd, False
            if options.contracts and not contract:
                sprint += 1
                contract, prompt = (
                    await _agree(place, generator, prompt, spec, sprint),
                    "Now build what the contract says.",
                )
            has_met_user = options.planner or number > 1
            await (generator.send(prompt.strip()) if has_met_user else place.talk(generator, prompt.strip()))
            await place.run(COMMIT.format(number))
            if not options.evaluator:
                return
            version, verdicts = await _evaluate(place, spec, contract)
            findings = "\n".join(f"- {name}: {verdict.evidence}" for name, verdict in verdicts.items())
            is_best = bool(version and version.beats(best))
            best, stale = (version, 0) if is_best else (best, stale + 1)
            cannot_afford = options.budget_usd is not None and 2 * place.spent_usd - spent > options.budget_usd
            if (
                (best and best.meets_floors and best.score >= options.target)
                or stale >= options.plateau
                or cannot_afford
            ):
                break
            prompt = (
                REVISE.format(score=version.score, best=best.score, findings=findings) if version and best else "Go on."
            )
            if MET.id in verdicts and verdicts[MET.id].metrics.get(REWARD):
                contract, prompt = "", f"{prompt}\n\n"
        if not best:  # or the arm would pass for one with an evaluator
            raise RuntimeError("the evaluator scored no version")
    finally:  # also when the trial's own limit ends the loop
        if best and options.keep_best and not is_best and place.is_intact:
            await place.restore(best.work)


async def _agree(place: Workplace, generator: Conversation, preamble: str, spec: str, sprint: int) -> str:
    path = f"{FOLDER}/sprint-{sprint}.md"
    reply = await generator.send(preamble + PROPOSE.format(sprint=sprint, path=path))
    evaluator = await place.session("evaluator") if place.options.evaluator else None
    for _ in range(NEGOTIATIONS):
        contract = await place.read(path) or reply
        if not evaluator:
            break
        verdict = (await place.ask(evaluator, [AGREED], REVIEW.format(spec=spec, contract=contract)))[AGREED.id]
        await place.write(f"{FOLDER}/sprint-{sprint}-review.md", verdict.evidence)
        if verdict.metrics.get(REWARD) != 0:
            break
        reply = await generator.send(f"The evaluator does not agree: {verdict.evidence}\nRevise {path}.")
    return await place.read(path) or reply or "(empty)"


async def _evaluate(place: Workplace, spec: str, contract: str) -> tuple[Version | None, Mapping[str, Verdict]]:
    """No version if the evaluator gave no usable score, which is never taken for a zero."""
    options: LoopOptions = place.options
    scale = {0.0: "absent or unusable", 10.0: "nothing left to improve"}
    checks = [
        Check(id=each.id, judge=each.judge, scale=scale).model_copy(
            update={"notes": each.notes, "anchors": each.anchors}
        )
        for each in options.criteria
    ]
    tools, terms = (
        " with the browser tools" * options.browser,
        f"This sprint's contract:\n\n{contract}" * bool(contract),
    )
    work = await place.save()
    async with place.copy(work) as copy:
        evaluator = await copy.session("evaluator", with_browser=options.browser)
        verdicts = await copy.ask(
            evaluator, checks + [MET] * bool(contract), EVALUATE.format(tools=tools, spec=spec, contract=terms)
        )
    if any(verdicts[each.id].state != "graded" for each in options.criteria):
        return None, verdicts
    scores = [(each, 10 * verdicts[each.id].metrics[REWARD]) for each in options.criteria]
    mean = sum(each.weight * score for each, score in scores) / sum(each.weight for each, _ in scores)
    return Version(work, round(mean, 6), all(round(score, 6) >= each.floor for each, score in scores)), verdicts
