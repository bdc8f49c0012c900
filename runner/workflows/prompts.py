"""The default workflow: the task's instruction, or a script of prompts."""

import re

from ..matrices.settings import Prompt, PromptScript
from ..trials.conversation import Conversation
from .workplace import Workplace

PLACEHOLDER = re.compile(r"\{\{? ?instruction ?\}?\}")
GO_ON = "Go on. Use your own judgement."


async def send_prompts(place: Workplace) -> None:
    script: PromptScript | None = place.options
    session = await place.session()
    if not script:
        await place.talk(session, place.instruction)
        return
    has_place = any(PLACEHOLDER.search(step.text) for step in script.prompts)
    for number, step in enumerate(script.prompts):
        if step.fresh and number:
            session = await place.session()
        text = step.text if has_place or number else step.text + "\n\n{instruction}"
        reply = await place.talk(session, PLACEHOLDER.sub(lambda _: place.instruction, text))
        if place.user_ending not in (None, "done"):
            return
        if not place.has_user:
            await _nudge(place, session, step, reply, script.go_on if step.go_on is None else step.go_on)


async def _nudge(place: Workplace, session: Conversation, step: Prompt, reply: str, times: int) -> None:
    """Say "go on" while the step's `until` fails or, with none, while the agent ends on a question."""
    for _ in range(times):
        is_waiting = (
            (await place.run(step.until)).exit_code if step.until else "?" in reply.strip().rpartition("\n\n")[2]
        )
        if not is_waiting:
            return
        reply = await session.send(GO_ON)
