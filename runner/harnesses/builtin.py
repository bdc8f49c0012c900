"""Quadrat's own agent: a loop over a model, a shell and an editor."""

import json
from typing import Any

from ...scoring.outcomes import Status
from ..matrices.skills import description_in
from ..trials.ending import Ending
from .dialects import DIALECTS, ContextFull, ToolCall
from .harness import Harness, Seat
from .mcp import McpClient
from .tools import BASH, EDIT, Output, Tool, ToolError

SYSTEM = """\
You are a software engineer working in a Linux sandbox, in {workdir}. Use the tools to do what the user asks.
Read the code before you change it, and run it afterwards to check your work.
When you are done, or need an answer from the user, reply without calling a tool."""
SKILLS = "When one of these skills fits the task, read its file first and follow it:"
SKILLS_FOLDER = "/runtime/skills"
CUT_OFF = "Your reply was cut off at the output limit. Go on, in smaller steps."
MAX_CUT_OFFS = 3


class Builtin(Harness):
    apis = tuple(DIALECTS)
    version = "1"

    def __init__(self, seat: Seat) -> None:
        super().__init__(seat)
        self.tools: list[Tool] = [BASH, EDIT] if seat.home else []
        self._servers: list[McpClient] = []

    async def start(self) -> None:
        await self.place_skills(SKILLS_FOLDER)

    async def check(self) -> None:
        route, treatment, session = self.agent.route, self.agent.treatment, self.seat.session
        assert route and session
        for name, server in treatment.mcp.items():
            self._servers.append(await McpClient.connect(self.seat, name, server))
            self.tools += self._servers[-1].tools
        skills = [
            f"- {each.name}: {each.description} ({SKILLS_FOLDER}/{each.name}/SKILL.md)" for each in treatment.skills
        ]
        skills += await self._own_skills() if treatment.skills_dir else []
        system = [SYSTEM.format(workdir=self.sandbox.workdir)] * bool(self.tools) + [*treatment.instructions]
        system += ["\n".join([SKILLS, *skills])] if skills else []
        dialect = next(DIALECTS[api] for api in route.apis if api in DIALECTS)
        self.chat = dialect(route, "\n\n".join(system), self.tools, self.agent.params)
        await self.chat.connect(self.seat.gateway_port, session.token)

    async def _own_skills(self) -> list[str]:
        """The task's, as far as their front matter can be read."""
        found = await self.sandbox.run(f"printf '%s\\n' {SKILLS_FOLDER}/*/SKILL.md", user=self.seat.user)
        lines, given = [], {skill.name for skill in self.agent.treatment.skills}
        for path in found.output.splitlines():
            text = (await self.sandbox.read(path) or b"").decode("utf-8-sig", "replace").replace("\r\n", "\n")
            if text and (name := path.split("/")[-2]) not in given:
                lines.append(f"- {name}: {description_in(text)} ({path})")
        return lines

    def close(self) -> None:
        for server in self._servers:
            server.close()

    async def send(self, prompt: str) -> str:
        self.chat.add_prompt(prompt)
        cut_offs = 0
        while True:
            try:
                answer = await self.chat.ask()
            except ContextFull:
                if not self.chat.forget():
                    raise Ending(Status.LIMIT, limit="context") from None
                continue
            if answer.calls:
                self.chat.add_results([(call, await self._use(call)) for call in answer.calls])
            elif answer.cut_off and (cut_offs := cut_offs + 1) <= MAX_CUT_OFFS:
                self.chat.add_prompt(CUT_OFF)
            elif answer.cut_off:
                raise Ending(Status.LIMIT, limit="output")
            else:
                return answer.text

    async def _use(self, call: ToolCall) -> Output:
        """A malformed call gets an explanation, to try again with."""
        tool = next((tool for tool in self.tools if tool.name == call.name), None)
        try:
            if not tool:
                raise ToolError(f"There is no tool {call.name!r}. Use {' or '.join(each.name for each in self.tools)}.")
            arguments: Any = json.loads(call.arguments) if isinstance(call.arguments, str) else call.arguments
            return await tool.use(self.seat, arguments)
        except json.JSONDecodeError as error:
            return Output(f"The arguments are not valid JSON: {error}", failed=True)
        except ToolError as error:
            return Output(str(error), failed=True)
