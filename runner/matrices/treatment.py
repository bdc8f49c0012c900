"""What an arm gives its worker besides the task: skills, MCP servers, instructions, files, variables, set-up."""

import dataclasses
import posixpath
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ...sandboxes import Folder
from ...scoring.storage.catalog import fingerprint
from ...scoring.tool_kinds import uses
from ...scoring.transcript import Event
from ..reading.documents import error_at
from ..reading.sources import locate
from ..reading.units import listed
from ..tasks.task_file import EnvironmentTable
from ..tasks.variables import fill_embedded
from .matrix import Arm
from .settings import McpServer
from .skills import Skill, find_skills


@dataclass(frozen=True)
class Treatment:
    instructions: tuple[str, ...] = ()
    skills: tuple[Skill, ...] = ()
    mcp: Mapping[str, McpServer] = field(default_factory=dict)
    files: tuple[tuple[str, Folder], ...] = ()
    """Each with the folder that it is unpacked to, from the working directory."""
    env: Mapping[str, str] = field(default_factory=dict)
    setup: tuple[str, ...] = ()
    skills_dir: str | None = None
    """A folder of the task's own skills, in its image."""
    unfetched: tuple[str, ...] = ()
    """Git sources that a plan made without the network has not seen."""

    @property
    def folders(self) -> list[Folder]:
        return [skill.folder for skill in self.skills] + [folder for _, folder in self.files]

    @property
    def mcp_files(self) -> tuple[tuple[str, Folder], ...]:
        return tuple((place, folder) for place, folder in self.files if place.startswith("/runtime/mcp/"))

    @property
    def identity(self) -> dict[str, Any]:
        return vars(self) | {
            "skills": {skill.name: fingerprint([skill.text, skill.folder.digest]) for skill in self.skills},
            "mcp": {name: server.model_dump(exclude_defaults=True) for name, server in self.mcp.items()},
            "files": [[place, folder.digest] for place, folder in self.files],
        }

    def with_own(self, given: EnvironmentTable) -> "Treatment":
        """With a task's own MCP servers and skills."""
        servers = {
            each.name: McpServer(command=each.command, args=each.args)
            if each.transport == "stdio"
            else McpServer(url=each.url, headers=each.headers, transport="sse" if each.transport == "sse" else "http")
            for each in given.mcp_servers
        }
        return dataclasses.replace(self, mcp=servers | dict(self.mcp), skills_dir=given.skills_dir)

    def filled(self, values: Mapping[str, str]) -> "Treatment":
        """With this machine's variables in the headers of its MCP servers."""
        own = {name: each for name, each in self.mcp.items() if each.headers}
        own = {
            name: each.model_copy(update={"headers": fill_embedded(each.headers, values)}) for name, each in own.items()
        }
        return dataclasses.replace(self, mcp={**self.mcp, **own})

    def uptake(self, events: Iterable[Event], tools: Mapping[str, str] | None) -> dict[str, list[str] | None]:
        """Which of the parts that show on the wire were offered to the model, and which it used."""
        events = list(events)
        told = [event.text for event in events if event.type in ("system", "user")]
        text = _squeezed(" ".join([*told, *(tools or {}), *(tools or {}).values()]))
        offered = {}
        for skill in self.skills:
            signs = _squeezed(skill.description)[:60], f"/{skill.name}/SKILL.md", f"- {skill.name}:"
            offered[f"skill:{skill.name}"] = any(sign in text for sign in signs)
        for name in self.mcp:
            spelt = re.escape(name).replace(r"\-", "[-_]")
            in_tools = any(re.match(rf"(mcp_+)?{spelt}[_.]", tool) for tool in tools or ())
            offered[f"mcp:{name}"] = in_tools or bool(re.search(rf"mcp__{spelt}\b|mcp__{spelt}__", text))
        if self.instructions:
            offered["instructions"] = all(_squeezed(each)[-60:] in text for each in self.instructions)
        used = {
            f"{kind}:{target.partition('/')[0]}"
            for event in events
            if event.type == "tool_call"
            for kind, target in [(event.kind, event.target), *uses(event.tool, event.arguments, list(self.mcp))]
        }
        return {
            "treatments": list(offered),
            "treatments_offered": None if tools is None else [part for part in offered if offered[part]],
            "treatments_used": [part for part in offered if part in used],
        }


def _squeezed(text: str) -> str:
    return " ".join(text.split())


def treatment_of(arm: Arm, base: Path, online: bool) -> Treatment:
    settings, skills, unfetched = arm.settings, {}, []
    for source in listed(arm.source.get("skills")):
        root = locate(source, base, online)
        unfetched += [] if root else [str(source)]
        for skill in find_skills(source, root) if root else ():
            if skills.setdefault(skill.name, skill) != skill:
                raise error_at(
                    source,
                    f"two skills are named {skill.name!r}: {skills[skill.name].folder.path} and {skill.folder.path}",
                )
    files, servers = [_placed(place, path) for place, path in settings.files.items()], {}
    for name, server in settings.mcp.items():
        words = []
        for word in [server.command, *server.args] if server.command else ():
            if word.startswith(("./", "../")):  # the server's own code, beside the matrix
                if not (path := (base / word).resolve()).exists():
                    raise error_at(
                        arm.source["mcp"][name], f"the MCP server {name!r} needs {path}, which does not exist"
                    )
                files.append(_placed(f"/runtime/mcp/{name}/{path.name}", path))
            words.append(
                f"/runtime/mcp/{name}/{(base / word).resolve().name}" if word.startswith(("./", "../")) else word
            )
        servers[name] = server.model_copy(update={"command": words[0], "args": tuple(words[1:])}) if words else server
    return Treatment(
        settings.instructions,
        tuple(skills.values()),
        servers,
        tuple(files),
        settings.env,
        settings.setup,
        unfetched=tuple(unfetched),
    )


def _placed(place: str, path: Path) -> tuple[str, Folder]:
    """A folder's content goes into `place`. A file becomes `place`, or goes into it if it ends with a slash."""
    if path.is_dir():
        return place, Folder.scan(path, lambda name: name == ".git/")
    parent, name = (place, path.name) if place.endswith("/") or place == "." else posixpath.split(place)
    return parent, Folder.of_file(path, name)
