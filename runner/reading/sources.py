"""Folders that a matrix names: on this machine, or in a git repository at a fixed commit."""

import hashlib
import os
import re
import subprocess
import tempfile
from pathlib import Path

from ...sandboxes.folder import cache_folder
from .documents import error_at

_IS_URL = re.compile(r"(git\+)?(https?|ssh|git|file)://|[\w.-]+@[\w.-]+:")
_PINNED = re.compile(r"(?:git\+)?(?P<url>.+)[@#](?P<commit>[0-9a-f]{40})(?:[#:/](?:subdirectory=)?(?P<path>.*))?")


def is_git(source: str) -> bool:
    return bool(_IS_URL.match(source))


def locate(source: str, base: Path, online: bool) -> Path | None:
    """Where a source is on this machine; None if it has yet to be fetched and that is not allowed now."""
    if not is_git(source):
        return base / os.path.expanduser(source)
    if not (pinned := _PINNED.fullmatch(source)):
        raise error_at(source, "pin the git URL to a full commit: URL@COMMIT, or URL@COMMIT#folder")
    name = re.sub(r"\W+", "-", pinned["url"].rstrip("/").removesuffix(".git").rpartition("/")[2])
    checkout = cache_folder("git") / hashlib.sha256(pinned["commit"].encode()).hexdigest()[:16] / name
    if not checkout.exists():
        if not (online or pinned["url"].startswith("file:")):
            return None
        _fetch(source, pinned["url"], pinned["commit"], checkout)
    return checkout / (pinned["path"] or "").lstrip("/")


def checkout_of(located: Path) -> Path:
    home = cache_folder("git")
    return home.joinpath(*located.relative_to(home).parts[:2])


def _fetch(source: str, url: str, commit: str, checkout: Path) -> None:
    checkout.parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=checkout.parent) as scratch:
        (tree := Path(scratch, "tree")).mkdir()
        env = os.environ | {"GIT_DIR": f"{scratch}/git", "GIT_WORK_TREE": str(tree), "GIT_TERMINAL_PROMPT": "0"}
        steps = ["init", "-q"], ["fetch", "-q", "--depth=1", "--", url, commit], ["checkout", "-q", commit]
        for step in steps:
            try:
                subprocess.run(
                    ["git", "-c", "core.autocrlf=false", *step], env=env, check=True, capture_output=True, text=True
                )
            except (OSError, subprocess.CalledProcessError) as error:
                raise error_at(
                    source, f"cannot fetch commit {commit[:10]}: {getattr(error, 'stderr', error)}"
                ) from None
        if not checkout.exists():
            tree.rename(checkout)
