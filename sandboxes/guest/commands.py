"""Becoming a command, and finding and ending what it has started."""

from __future__ import annotations

import _signal as signal  # pyright: ignore[reportMissingImports]
import os

from .files import account, make_folders, read
from .kernel import libc

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

GRADER_CAPABILITY = 28  # CAP_LEASE: harmless, and held by graders alone; see `shield`
GRADER_GROUP = 61234


def run_child(job: Callable[[], object], *stdio: int) -> None:
    try:
        os.setsid()
        for target, fd in enumerate(stdio):
            os.dup2(fd, target)
        os.closerange(3, 1024)
        for number in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        libc.prctl(4, 1, 0, 0, 0)  # PR_SET_DUMPABLE, which opens /proc/self again
        with open("/proc/self/oom_score_adj", "wb", 0) as file:  # out of memory, this dies before the guest
            libc.write(file.fileno(), b"1000", 4)
        job()
        os._exit(0)
    except BaseException as error:
        os.write(2, os.fsencode(f"{error}\n"))
    finally:
        os._exit(127)


def execute(argv: list[str], env: dict[str, str], cwd: str, user: str | None, shielded: Any = None) -> None:
    """Become the command."""
    uid, gid, groups, home = account(user)
    if shielded:
        shield(*shielded)
        groups.append(GRADER_GROUP)
    else:
        libc.prctl(24, GRADER_CAPABILITY, 0, 0, 0)  # PR_CAPBSET_DROP
    if (uid, gid) != (0, 0):
        os.setgroups(groups)
        os.setgid(gid)
        os.setuid(uid)
    os.chdir(cwd)
    is_script = argv[:2] == ["bash", "-c"] and argv[-1].startswith("/") and os.access(argv[-1], os.X_OK)
    if is_script and len(argv) == 3 and read(argv[2], 12) == b"+#!/bin/bash\n" and "BASH_ENV" not in env:
        argv = argv[2:]  # one bash is enough
    os.execvpe(argv[0], argv, {"HOME": home, **env})


def shield(path: str, private: str) -> None:
    """Make `path` lead to the folder `private` for this process and its children only.

    The link goes through this process's /proc entry. The kernel lets root follow it only with all of this
    process's capabilities, and the worker's processes lack one. Other users need GRADER_GROUP.
    """
    make_folders(os.path.dirname(private), None)
    os.makedirs(private, 0o770, exist_ok=True)
    if libc.chown(os.fsencode(private), 0, GRADER_GROUP) == 0:  # a sandbox with a single user has no such group
        os.chmod(private, 0o770)
    os.dup2(os.open(private, os.O_RDONLY), 199)
    link = f"/proc/{os.getpid()}/fd/199"
    for _ in range(1000):  # a process left behind may be making the folder again
        libc.rename(os.fsencode(path), os.fsencode(f"{private}-{os.urandom(4).hex()}"))
        if libc.symlink(link.encode(), os.fsencode(path)) == 0:
            return
    raise OSError(f"cannot take over {path}")


def processes() -> dict[int, tuple[int, int, bytes]]:
    """The parent, session and state of every live process below this one."""
    found = {}
    for pid in set(map(int, filter(str.isdigit, os.listdir("/proc")))) - {os.getpid()}:
        try:
            with open(f"/proc/{pid}/stat", "rb") as file:
                state, parent, _, session = file.read().rpartition(b")")[2].split()[:4]
        except (OSError, ValueError):
            continue
        if state != b"Z":
            found[pid] = int(parent), int(session), state
    if os.getpid() == 1:
        return found
    ours, fresh = set(), {os.getpid()}  # in the cloud, the provider's own programs run here too
    while fresh:
        ours |= fresh
        fresh = {pid for pid in found if found[pid][0] in ours} - ours
    return {pid: found[pid] for pid in found if pid in ours}


def process_states() -> bytes:
    return b"".join(state for _, _, state in processes().values())


def signal_each(pids: set[int], number: int) -> None:
    for pid in pids:
        libc.kill(pid, number)


def kill_tree(root: int) -> None:
    """Freeze the process, its session and its descendants until none can fork away, then kill them."""
    tree: set[int] = set()
    fresh = {root}
    while fresh:
        signal_each(fresh, signal.SIGSTOP)
        tree |= fresh
        fresh = {pid for pid, kin in processes().items() if tree.intersection(kin)} - tree
    signal_each(tree, signal.SIGKILL)
