"""Tar archives of a folder, and of what has changed outside it."""

from __future__ import annotations

import os
import stat

from .files import account, make_folders, read, remove, write
from .frames import CHUNK

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

SYSTEM_FOLDERS = "bin boot dev etc lib lib32 lib64 libx32 logs media mnt opt proc run runtime sbin sys tmp usr var"
LISTING = "/runtime/.listing"
SMALL_SEARCH = 1000
"""The most paths that the guest looks at between two requests."""
BLOCK = 512


class NotSmall(Exception):
    """The archive takes a process of its own, which costs more than all the work of a small one."""


def contents(path: str) -> list[str]:
    """What an archive of a folder starts from."""
    return sorted("./" + name for name in set(os.listdir("/")) - set(SYSTEM_FOLDERS.split())) if path == "/" else ["."]


def pack(path: str, without: list[str], if_small: bool = False) -> bytes:
    names, left_out = contents(path), {"./" + os.path.relpath(each, path) for each in without}
    return small_tar(path, names, left_out, True) if if_small else write_tar(path, names, left_out, True)


def pack_one(path: str, patterns: list[str]) -> None:
    """A file or folder under its own name. A link is followed to it, but not inside it."""
    folder, name = os.path.split(os.path.realpath(path))
    write_tar(folder, [name or "."], set(patterns), recursive=True)


def pack_changes(since: float, workdir: str, skip: list[str], if_small: bool = False) -> bytes:
    """Archive what changed outside the workdir, if anything did, with a listing from which deletions follow."""
    inside = {os.path.normpath(os.path.join(workdir, name)) for name in contents(workdir)}
    paths = list(changes(since, {"/dev", "/proc", "/sys", LISTING, *skip, *inside}, if_small))
    if not paths:
        return b""
    folders = [path for path in paths if os.path.isdir(path) and not os.path.islink(path)]
    listing = ["/".join(os.listdir(folder)) + "\0" + folder for folder in folders if os.stat(folder).st_mtime > since]
    write(LISTING, os.fsencode("\0".join(listing)), None)
    return (small_tar if if_small else write_tar)("/", ["." + path for path in [*paths, LISTING]], set(), False)


def changes(since: float, ignored: set[str], if_small: bool) -> Iterator[str]:
    """The paths that were changed after `since`, each folder before what is in it."""
    # On an overlay, a change copies up every folder above it, so those older than the container can be passed over.
    overlay = b" / overlay " in read("/proc/mounts", 4096) and os.path.exists("/.dockerenv")
    born, folders = os.stat("/.dockerenv").st_ctime - 1 if overlay else 0, ["/"]
    seen = 0
    while folders:
        try:
            for entry in os.scandir(folders.pop()):
                seen += 1
                if if_small and seen > SMALL_SEARCH:
                    raise NotSmall
                if entry.path not in ignored and entry.name not in ignored:
                    changed = entry.stat(follow_symlinks=False).st_ctime
                    if changed > since:
                        yield entry.path
                    is_folder = entry.is_dir(follow_symlinks=False)
                    if is_folder and changed > born and not os.statvfs(entry.path).f_flag & os.ST_RDONLY:
                        folders.append(entry.path)
        except OSError:
            continue


def small_tar(root: str, names: list[str], left_out: set[str], recursive: bool) -> bytes:
    """An archive that fits one frame, of plain files, folders and symbolic links with short names."""
    archive, waiting = bytearray(), names[::-1]
    while waiting:
        name = waiting.pop()
        if name in left_out:
            continue
        path = f"{root}/{name}"
        found, kind, link, data = os.lstat(path), b"0", "", b""
        if stat.S_ISDIR(found.st_mode):
            kind, name = b"5", name + "/"
            waiting += list_few(path, name) if recursive else ()
        elif stat.S_ISLNK(found.st_mode) and found.st_nlink == 1:
            kind, link = b"2", os.readlink(path)
        elif stat.S_ISREG(found.st_mode) and found.st_nlink == 1 and len(archive) + found.st_size < CHUNK:
            data = read(path, found.st_size + 1)
            if len(data) != found.st_size + 1:  # it cannot be read, or is being written
                raise NotSmall
            data = data[1:]
        else:
            raise NotSmall
        archive += header(name, found, len(data), kind, link) + data + bytes(-len(data) % BLOCK)
        if len(archive) + BLOCK * (len(waiting) + 2) > CHUNK:
            raise NotSmall
    return bytes(archive) + bytes(2 * BLOCK)


def list_few(folder: str, prefix: str) -> list[str]:
    """Last name first. It stops where the headers alone would overflow a small archive."""
    with os.scandir(folder) as entries:
        names = [prefix + entry.name for _, entry in zip(range(CHUNK // BLOCK), entries)]  # noqa: B905 (Python 3.7)
    if len(names) == CHUNK // BLOCK:
        raise NotSmall
    return sorted(names, reverse=True)


def header(name: str, found: os.stat_result, size: int, kind: bytes, link: str) -> bytes:
    """In POSIX's ustar format. Owners go by number."""
    numbers = b"%07o\0%07o\0%07o\0" % (stat.S_IMODE(found.st_mode), found.st_uid, found.st_gid)
    numbers += b"%011o\0%011o\0" % (size, found.st_mtime_ns // 10**9)
    before = os.fsencode(name).ljust(100, b"\0") + numbers
    after = kind + os.fsencode(link).ljust(100, b"\0") + b"ustar\x0000".ljust(255, b"\0")
    if len(before) + 8 + len(after) != BLOCK or b"-" in numbers:
        raise NotSmall
    return before + b"%06o\0 " % sum(before + b" " * 8 + after) + after


def write_tar(root: str, names: list[str], left_out: set[str], recursive: bool) -> bytes:
    """To stdout, so nothing is left to return."""
    os.chdir(root)
    if sum(map(len, names)) < 100_000:
        options = [f"--exclude={name}" for name in left_out] + ["--no-recursion"] * (not recursive)
        tar("-cf", "-", "-b", "128", *options, "--", *names)
    import tarfile

    with open(1, "wb") as out, tarfile.open(fileobj=out, mode="w|") as archive:
        for name in filter(os.path.lexists, names):
            archive.add(name, None, recursive, filter=lambda member: None if member.name in left_out else member)
    return b""


def unpack(path: str, owner: str | None) -> None:
    make_folders(path, owner)
    os.chdir(path)
    if owner:
        uid, gid, _, _ = account(owner)
        if uid:
            if path != "/" and os.stat(".").st_uid == 0:
                os.chown(".", uid, gid)
            os.setgid(gid)
            os.setuid(uid)
    tar("-xpf", "-", *(["-o"] if owner else []))
    import tarfile

    with open(0, "rb") as source, tarfile.open(fileobj=source, mode="r|") as archive:
        archive.extraction_filter = lambda member, _: member
        archive.extractall()


def apply_deletions() -> None:
    listing = os.fsdecode(read(LISTING, 2**30)[1:]).split("\0")
    for names, folder in zip(listing[::2], listing[1::2]):  # noqa: B905 (Python 3.7)
        for name in set(os.listdir(folder)) - set(names.split("/")):
            if os.path.join(folder, name) != "/opt/quadrat":
                remove(os.path.join(folder, name))


def tar(*arguments: str) -> None:
    """Become the image's tar, which is twice as fast as Python's; return if it has none."""
    for path in ("/usr/bin/tar", "/bin/tar"):
        if os.access(path, os.X_OK):
            os.execve(path, ["tar", *arguments], {"LC_ALL": "C"})
