"""OpenAI's Codex CLI."""

import tomli_w

from ...sandboxes import Toolbox
from .mcp import on_stdio
from .program import Program

FEATURES_OFF = (
    "plugins remote_plugin apps api_key_model_discovery daemon_auto_start daemon_updates skill_mcp_dependency_install"
)
VENDORS = "package/vendor/x86_64-unknown-linux-musl", "package/vendor/aarch64-unknown-linux-musl"


class Codex(Program):
    apis = ("openai-responses",)
    package, programs = "@openai/codex", tuple(f"{vendor}/bin" for vendor in VENDORS)
    instructions_file, skills_folder = ".codex/AGENTS.md", ".codex/skills"
    own_files = (".codex",)

    @classmethod
    def toolbox(cls, version: str) -> Toolbox:
        return Toolbox("codex", version, npm=f"{cls.package}@{version}-linux-{{arch}}")

    def configure(self) -> dict[str, str]:
        self.env["QUADRAT_TOKEN"] = self.token
        gateway = {"name": "quadrat", "base_url": f"{self.url}/v1", "env_key": "QUADRAT_TOKEN", "wire_api": "responses"}
        gateway |= {"request_max_retries": 1, "stream_max_retries": 2, "stream_idle_timeout_ms": 2_000_000_000}
        servers = {
            name: {
                "required": True,
                **server.model_dump(exclude_defaults=True, include={"command", "args", "env", "url"}),
            }
            | ({"http_headers": server.headers} if server.headers else {})
            for name, given in self.agent.treatment.mcp.items()
            for server in [
                on_stdio(given, self.sandbox.image.python) if given.transport == "sse" else given
            ]  # it has no SSE
        }
        config = {
            "model_provider": "quadrat",
            "model_providers": {"quadrat": gateway},
            "mcp_servers": servers,
            "web_search": "disabled",
            "check_for_update_on_startup": False,
            "analytics": {"enabled": False},
            "feedback": {"enabled": False},
            "otel": {"metrics_exporter": "none"},
            "features": dict.fromkeys(FEATURES_OFF.split(), False),
        }
        return {".codex/config.toml": tomli_w.dumps(config)}

    def command(self, session_id: str | None) -> list[str]:
        flags = "--json --skip-git-repo-check --dangerously-bypass-approvals-and-sandbox"
        resume = ["resume", session_id] if session_id else []
        start = f'exec {self.root}/package/vendor/*/bin/codex "$@"'
        return ["sh", "-c", start, "codex", "exec", *resume, *flags.split(), "-m", self.model, "-"]
