"""Any command line as a harness."""

import json
from typing import get_args

from ..gateway.providers import Api
from .harness import Agent, Crash
from .program import Program


class Command(Program):
    apis, options = get_args(Api), ("command", "resume")
    instructions_file, skills_folder = ".quadrat/instructions.md", ".quadrat/skills"
    own_files = (".quadrat",)

    @classmethod
    def refusal(cls, agent: Agent) -> str | None:
        return None if isinstance(agent.options.get("command"), str) else "give it one: `harness: {command: ...}`"

    def configure(self) -> dict[str, str]:
        home, treatment = self.seat.home, self.agent.treatment
        if self.seat.session:
            self.env |= dict.fromkeys(("ANTHROPIC_API_KEY", "OPENAI_API_KEY", "GEMINI_API_KEY"), self.token)
            self.env |= {"ANTHROPIC_BASE_URL": self.url, "GOOGLE_GEMINI_BASE_URL": self.url}
            self.env |= {"OPENAI_BASE_URL": f"{self.url}/v1", "QUADRAT_MODEL": self.model}
        places = {"INSTRUCTIONS": self.instructions_file, "SKILLS": self.skills_folder, "MCP": ".quadrat/mcp.json"}
        self.env |= {
            f"QUADRAT_{name}": f"{home}/{path}"
            for name, path in places.items()
            if getattr(treatment, name.lower()) or (name == "SKILLS" and treatment.skills_dir)
        }
        servers = {name: server.model_dump(exclude_defaults=True) for name, server in treatment.mcp.items()}
        return {places["MCP"]: json.dumps({"mcpServers": servers})} if servers else {}

    def command(self, session_id: str | None) -> str:
        if session_id and "resume" not in self.agent.options:
            raise Crash("it has no `resume` command to continue a conversation with")
        return self.agent.options["resume" if session_id else "command"]
