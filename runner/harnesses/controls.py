"""The workers that need no model: the task's own solution, doing nothing, and a check's labelled example."""

import posixpath

from ...sandboxes.sandbox import AGENT_LOGS
from ...scoring import transcript
from ...scoring.outcomes import Status
from ..tasks.variables import fill
from ..trials.ending import Ending
from .harness import Crash, Harness


class Oracle(Harness):
    async def start(self) -> None:
        if not self.seat.task.solution:
            raise Ending(Status.FAILED, "the task has no solution")
        await self.seat.sandbox.put(self.seat.task.solution, "/solution")

    async def send(self, prompt: str) -> str:
        env = {"DEBIAN_FRONTEND": "noninteractive", **fill(self.seat.task.file.solution.env, self.seat.variables)}
        done = await self.seat.sandbox.run("/solution/solve.sh", user=self.seat.user, env=env)
        await self.seat.log(done.output.encode())
        if self.seat.task.reads_agent_logs:
            await self.sandbox.write(f"{AGENT_LOGS}/oracle.txt", done.output.encode())
        if done.exit_code:
            raise Crash(f"solve.sh exited with {done.exit_code}: {done.last_line}")
        return ""


class Noop(Harness):
    async def send(self, prompt: str) -> str:
        return ""


class Example(Harness):
    async def send(self, prompt: str) -> str:
        for name, text in self.agent.options.get("files", {}).items():
            await self.sandbox.write(posixpath.join(self.sandbox.workdir, name), text.encode(), self.owner)
        said = self.agent.options.get("transcript", "")
        told = [transcript.Event("user", prompt), transcript.Event("assistant", said)]
        self.events = transcript.load(said.strip().encode()) if said.startswith("{") else told
        return ""
