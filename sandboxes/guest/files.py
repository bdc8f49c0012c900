"""Files, folders and their owners."""

from __future__ import annotations

import os
import pwd
import stat

from .kernel import libc

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator


def account(user: str | None) -> tuple[int, int, list[int], str]:
    """The uid, gid, groups and home for Docker's `user[:group]`, by name or number."""
    name, _, group = (user or "0").partition(":")
    try:
        entry = pwd.getpwuid(int(name)) if name.isdigit() else pwd.getpwnam(name)
        uid, gid, home = entry.pw_uid, entry.pw_gid, entry.pw_dir
        groups = os.getgrouplist(entry.pw_name, gid) if uid or gid else []
    except KeyError:
        if not name.isdigit():
            raise OSError(f"the image has no user {name!r}") from None
        uid, gid, groups, home = int(name), 0, [], "/"
    if group:
        import grp

        gid, groups = int(group) if group.isdigit() else grp.getgrnam(group).gr_gid, []
    return uid, gid, groups, home


def home(user: str | None) -> bytes:
    return os.fsencode(account(user)[3])


def walk(root: str) -> Iterator[os.DirEntry[str]]:
    """Everything below `root` that can be listed, links not followed."""
    folders = [root]
    while folders:
        try:
            entries = list(os.scandir(folders.pop()))
        except OSError:
            continue
        folders += [entry.path for entry in entries if entry.is_dir(follow_symlinks=False)]
        yield from entries


def remove(path: str) -> None:
    """A mount point is only emptied, and what is mounted read-only stays."""
    is_folder = os.path.isdir(path) and not os.path.islink(path)
    below = [(entry.path, entry.is_dir(follow_symlinks=False)) for entry in walk(path)] if is_folder else []
    for each, is_folder in [*reversed(below), (path, is_folder)]:  # noqa: B020
        try:
            (os.rmdir if is_folder else os.unlink)(each)
        except OSError as error:
            if error.errno not in (2, 16, 30, 39):  # ENOENT, EBUSY, EROFS, ENOTEMPTY
                raise


def settle(workdir: str, user: str | None) -> None:
    """Supply what a bare root file system or a disabled network leaves out."""
    for path, text in (
        ("/etc/hosts", f"127.0.0.1 localhost {os.uname().nodename}\n::1 ip6-localhost\n"),
        ("/etc/passwd", "root:x:0:0:root:/root:/bin/bash\n"),
        ("/etc/group", "root:x:0:\n"),
    ):
        if not os.path.exists(path) or not os.path.getsize(path):
            write(path, text.encode(), None)
    make_folders(workdir, user)
    make_folders("/logs", None)


def reset(paths: list[str]) -> None:
    for path in paths:
        if os.path.lexists(path):  # moved aside first, since a process may still be writing there
            aside = f"{path}.{os.urandom(4).hex()}"
            if libc.rename(os.fsencode(path), os.fsencode(aside)) == 0:
                remove(aside)
            else:
                remove(path)
        make_folders(path, None)
        os.chmod(path, 0o777)


def make_folders(path: str, owner: str | None) -> None:
    if not os.path.isdir(path):
        make_folders(os.path.dirname(path), owner)
        try:
            os.mkdir(path)
        except FileExistsError:
            if not os.path.isdir(path):  # a file or a dangling link is in the way
                remove(path)
                os.mkdir(path)
        if owner:
            os.chown(path, *account(owner)[:2])


def write(path: str, data: bytes, owner: str | None) -> None:
    make_folders(os.path.dirname(path), owner)
    fd, left = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NONBLOCK, 0o644), memoryview(data)
    try:
        while left:
            left = left[os.write(fd, left) :]
    finally:
        os.close(fd)
    os.chown(path, *(account(owner)[:2] if owner else (0, 0)))


def read(path: str, limit: int) -> bytes:
    """A marker byte and the start of a regular file; nothing for anything else."""
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            return b"+" + file.read(limit) if stat.S_ISREG(os.fstat(file.fileno()).st_mode) else b""
    except OSError:
        return b""


def kind(path: str) -> bytes:
    if os.path.isdir(path):
        return b"folder" if os.listdir(path) else b"empty"
    return b"file" if os.path.isfile(path) else b""


def place(path: str, members: list[tuple[str, int, int, bytes | None]]) -> None:
    """Unpack a few small files and folders as root, which takes no process."""
    make_folders(path, None)
    for name, mode, changed, data in members:
        target = os.path.normpath(os.path.join(path, name))
        is_folder = os.path.isdir(target) and not os.path.islink(target)
        if os.path.lexists(target) and not (is_folder and data is None):  # as tar does, which spares a folder's content
            (os.rmdir if is_folder else os.unlink)(target)
        if data is None:
            make_folders(target, None)
        else:
            write(target, data, None)
            os.utime(target, (changed, changed))
        os.chmod(target, mode)
