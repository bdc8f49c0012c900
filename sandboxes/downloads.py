"""Where toolboxes come from: conda-forge, npm and plain archives."""

import json
import shutil
import subprocess
import tempfile
import urllib.request
from collections.abc import Sequence
from pathlib import Path

from .errors import Unavailable
from .tar import tarfile


async def install_conda(packages: Sequence[str], folder: Path, arch: str, mount: str) -> None:
    import rattler

    subdir = rattler.Subdir("linux-aarch64" if arch == "arm64" else "linux-64")
    system = [
        rattler.GenericVirtualPackage(rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0"))
        for name, version in (("__unix", "0"), ("__linux", "4.18"), ("__glibc", "2.28"))
    ]
    records = await rattler.solve(["conda-forge"], packages, platforms=[subdir, "noarch"], virtual_packages=system)
    await rattler.install(
        records,
        folder,
        platform=subdir,
        alternative_target_prefix=mount,
        execute_link_scripts=False,
        show_progress=False,
    )


def _npm(*arguments: str, cwd: str | None = None) -> str:
    """Through the user's own npm, so that their registry, proxy and certificates apply."""
    if not (npm := shutil.which("npm")):
        raise Unavailable("downloading an agent CLI needs npm on this machine; install Node.js")
    done = subprocess.run([npm, *arguments, "--json"], cwd=cwd, capture_output=True, text=True, check=False)
    if done.returncode:
        raise Unavailable(" ".join(done.stderr.splitlines()[:3]))
    return done.stdout


def npm_version(package: str, wanted: str) -> str:
    """The newest version that fits a tag or a range."""
    found = json.loads(
        _npm("view", f"{package}@{wanted}", "version", "--fetch-retries=0", "--fetch-timeout=15000") or "[]"
    )
    if not found:
        raise Unavailable(f"{package} has no version {wanted}")
    return found if isinstance(found, str) else found[-1]


def unpack_npm(package: str, folder: Path) -> None:
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        _npm("pack", package, "--ignore-scripts", cwd=scratch)
        with tarfile.open(next(Path(scratch).glob("*.tgz"))) as archive:
            archive.extractall(folder, filter="data")


def unpack_url(url: str, folder: Path) -> None:
    with urllib.request.urlopen(url, timeout=60) as response, tarfile.open(fileobj=response, mode="r|*") as archive:
        archive.extractall(folder, filter="data")
