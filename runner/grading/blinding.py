"""Preparing a judge's copy, so that the work can neither give the judge orders nor, if blind, say who made it."""

import posixpath
from collections.abc import Sequence

from ...sandboxes import Sandbox, SandboxError
from ..matrices.matrix import Arm

HARNESS_FILES = (
    *("CLAUDE.md", "CLAUDE.local.md", "AGENTS.md", "AGENTS.override.md", "GEMINI.md"),
    *(".claude", ".codex", ".agents", ".gemini", ".opencode", ".cursor", ".cursorrules", ".mcp.json"),
    *("opencode.json", "opencode.jsonc"),
)
SYSTEM_SETTINGS = "/etc/claude-code /etc/codex /etc/gemini-cli /etc/opencode"
_EVERYWHERE = r"find . \( -path ./proc -o -path ./sys -o -path ./opt/quadrat \) -prune -o "


def markers_of(arms: Sequence[Arm]) -> tuple[str, ...]:
    """The paths that would give away any of a matrix's arms: those that it declares, and the files that it is given."""
    markers = {marker for arm in arms for marker in arm.settings.markers}
    markers |= {".build-loop" for arm in arms if arm.settings.workflow.name}
    for place, path in {each for arm in arms for each in arm.settings.files.items()}:
        if posixpath.normpath(place) != "." and not place.endswith("/"):
            markers.add(place)
        elif path.is_dir():
            markers |= {
                posixpath.join(place, str(each.relative_to(path))) for each in path.rglob("*") if each.is_file()
            }
        else:
            markers.add(posixpath.join(place, path.name))
    return tuple(sorted(posixpath.normpath(marker) for marker in markers if not marker.startswith("~")))


def _any_named(names: Sequence[str]) -> str:
    return r"\( " + " -o ".join(f"-name {name}" for name in names) + r" \) -prune"


async def blind(sandbox: Sandbox, markers: Sequence[str]) -> None:
    """Remove the git history, every harness's files and the markers, with the folders that this leaves empty."""
    script = f"""
        set -e; {_EVERYWHERE} {_any_named((".git", *HARNESS_FILES))} -exec rm -rf {{}} +
        shopt -s globstar dotglob nullglob
        while IFS= read -rd '' marker; do
            IFS=; for path in "$marker" $marker; do
                [ -e "$path" ] || [ -L "$path" ] || continue
                rm -rf -- "$path"; rmdir -p -- "$(dirname -- "$path")" 2>/dev/null || true
            done
        done"""
    inside = (posixpath.relpath(marker, sandbox.workdir) if marker.startswith("/") else marker for marker in markers)
    await _as_root(
        sandbox, script, "".join(f"{marker}\0" for marker in inside if marker.split("/")[0] not in ("..", "."))
    )


async def disarm(sandbox: Sandbox) -> None:
    """Rename the files that an agent CLI would load as its own instructions, hooks or servers."""
    found = _any_named((*HARNESS_FILES, "CONTEXT.md"))
    rename = """-exec sh -c 'for path; do rm -rf "$path.txt"; mv "$path" "$path.txt"; done' sh {} +"""
    above = f'while [ "$PWD" != / ]; do cd ..; rm -rf {" ".join(HARNESS_FILES)}; done'
    await _as_root(
        sandbox,
        f"set -e; {_EVERYWHERE} {found} {rename}; rm -rf {SYSTEM_SETTINGS}; {above}",
    )


async def _as_root(sandbox: Sandbox, script: str, stdin: str = "") -> None:
    done = await sandbox.run(script, user="0", stdin=stdin.encode(), timeout=300)
    if done.exit_code:
        raise SandboxError(f"cannot prepare the judge's copy: {done.last_line}")
