"""What the harnesses that are programs in the sandbox have in common."""

import re
from collections.abc import Sequence
from typing import ClassVar

from ...sandboxes.downloads import npm_version
from ...scoring.transcript import MAIN
from .harness import Crash, Harness
from .mcp import McpClient

_SESSION_ID = re.compile(rb'"(?:session_id|thread_id|sessionID)": ?"([\w-]+)"')


class Program(Harness):
    """An adapter says what to install (`toolbox`), how to configure it, and how to run and continue it."""

    package: ClassVar[str]
    """The npm package whose versions are its versions."""
    programs: ClassVar[tuple[str, ...]] = ()
    """The folders in its toolbox that go on PATH, after the image's own."""
    instructions_file: ClassVar[str]
    skills_folder: ClassVar[str]

    def configure(self) -> dict[str, str]:
        """Add to `self.env`, and return the files to write in the home folder."""
        raise NotImplementedError

    def command(self, session_id: str | None) -> str | Sequence[str]:
        """What runs one turn, with the prompt on stdin. From the second turn on, there is a session to continue."""
        raise NotImplementedError

    @classmethod
    def find_version(cls, wanted: str) -> str:
        return npm_version(cls.package, wanted)

    async def start(self) -> None:
        seat, treatment, toolbox = self.seat, self.agent.treatment, self.toolbox(self.agent.version)
        self.root, self.model = toolbox.mount if toolbox else "", self.agent.route.name if self.agent.route else ""
        self.token = seat.session.token if seat.session else ""
        self.url = f"http://127.0.0.1:{await self.sandbox.forward(seat.gateway_port)}" if seat.session else ""
        self._session_id: str | None = None
        files = self.configure()
        self.env |= {"NO_PROXY": "127.0.0.1,localhost", **treatment.env}
        path = self.env.get("PATH", self.sandbox.env["PATH"])
        self.env["PATH"] = ":".join([path, *(f"{self.root}/{folder}" for folder in self.programs)])
        if seat.is_configured:
            return
        if treatment.instructions:
            files[self.instructions_file] = "\n\n".join(treatment.instructions) + "\n"
        for name, text in files.items():
            await self.sandbox.write(f"{seat.home}/{name}", text.encode(), self.owner)
        await self.place_skills(f"{seat.home}/{self.skills_folder}")

    async def check(self) -> None:
        for name, server in self.agent.treatment.mcp.items():  # most programs would go on without a broken one
            (await McpClient.connect(self.seat, name, server)).close()

    async def send(self, prompt: str) -> str:
        session, start, end = self.seat.session, bytearray(), bytearray()
        seen = len(session.transcript) if session else 0

        async def collect(data: bytes) -> None:
            start.extend(data[: 65536 - len(start)])
            end[:] = (end + data)[-65536:]
            await self.output(data)

        done = await self.sandbox.run(
            self.command(self._session_id), user=self.seat.user, env=self.env, stdin=prompt.encode(), stdout=collect
        )
        await self.seat.log(done.output.encode())
        found, printed = _SESSION_ID.search(start), end.decode(errors="replace").strip()
        self._session_id = self._session_id or (found[1].decode() if found else "unknown")
        if done.exit_code:
            raise Crash(f"It exited with {done.exit_code}: {done.output.strip()[-500:] or printed[-500:]}")
        events = session.transcript[seen:] if session else self.events
        return next((e.text for e in reversed(events) if e.type == "assistant" and e.agent == MAIN), printed)

    async def output(self, data: bytes) -> None:
        await self.seat.log(data)
