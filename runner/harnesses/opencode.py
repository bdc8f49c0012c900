"""OpenCode."""

import json
from typing import Any

from ...sandboxes import Toolbox
from ..gateway.prices import context_window
from ..matrices.settings import McpServer
from .program import Program

SDKS = {
    "anthropic": ("@ai-sdk/anthropic", "/v1"),
    "openai-responses": ("@ai-sdk/openai", "/v1"),
    "openai-chat": ("@ai-sdk/openai-compatible", "/v1"),
    "gemini": ("@ai-sdk/google", "/v1beta"),
}
KNOWN = {"anthropic": "anthropic", "openai": "openai-responses", "google": "gemini"}
"""The providers in its own catalogue, with the API that it speaks to each."""


class OpenCode(Program):
    apis = "anthropic", "openai-responses", "openai-chat", "gemini"
    package, programs = "opencode-ai", ("package/bin", "bin")
    instructions_file, skills_folder = ".config/opencode/AGENTS.md", ".config/opencode/skills"
    own_files = ".config/opencode", ".local/share/opencode", ".local/state/opencode", ".cache/opencode"

    @classmethod
    def toolbox(cls, version: str) -> Toolbox:
        return Toolbox("opencode", version, conda=("ripgrep",), npm=f"opencode-linux-{{arch}}@{version}")

    def configure(self) -> dict[str, str]:
        route = self.agent.route
        assert route
        switches = "AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD", "DEFAULT_PLUGINS"
        self.env |= {f"OPENCODE_DISABLE_{name}": "1" for name in switches}
        self.env["BUN_TMPDIR"] = f"{self.seat.home}/.config/opencode"  # it unpacks native modules
        self.env["QUADRAT_TOKEN"] = self.token
        is_known = KNOWN.get(route.provider) in route.apis
        sdk, suffix = SDKS[KNOWN[route.provider] if is_known else route.apis[0]]
        self.provider = route.provider if is_known else "quadrat"
        limit = (
            {"limit": {"context": window, "output": 32000}}
            if not is_known and (window := context_window(route))
            else {}
        )
        provider = {"npm": sdk, "models": {self.model: limit}}
        provider["options"] = {"baseURL": self.url + suffix, "apiKey": "{env:QUADRAT_TOKEN}", "timeout": False}
        config = {
            "autoupdate": False,
            "share": "disabled",
            "snapshot": False,
            "enabled_providers": [self.provider],
            "provider": {self.provider: provider},
            "mcp": {name: _server(server) for name, server in self.agent.treatment.mcp.items()},
        }
        return {".config/opencode/opencode.json": json.dumps(config)}

    def command(self, session_id: str | None) -> list[str]:
        flags = "run --format json --thinking --dangerously-skip-permissions"
        resume = ["--session", session_id] if session_id else []
        return [f"{self.root}/package/bin/opencode", *flags.split(), "-m", f"{self.provider}/{self.model}", *resume]


def _server(server: McpServer) -> dict[str, Any]:
    if server.command:
        return {"type": "local", "command": [server.command, *server.args], "environment": server.env}
    return {"type": "remote", "url": server.url, "headers": server.headers}
