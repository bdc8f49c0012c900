"""The program inside every sandbox: it runs commands, moves files and forwards one port.

It is sent as source over the sandbox's stdin. On Docker and `local` it is process 1, which an agent cannot end.
It must run on Python 3.7 and start in milliseconds, so it imports only built-in and C modules.

A frame is HEADER and a payload. Frames are numbered in each direction, and belong to a stream: one request, or
one forwarded connection. A stream's sender may run WINDOW bytes ahead of the receiver's acknowledgements.
"""

from __future__ import annotations

import _ctypes  # pyright: ignore[reportMissingImports]
import _signal as signal  # pyright: ignore[reportMissingImports]
import _socket as socket
import marshal
import os
import pwd
import select
import stat
import struct
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any

HEADER = struct.Struct("!BIII")  # kind, stream, sequence number, length
EXIT = struct.Struct("!i?")  # exit code, timed out
OPEN, DATA, EOF, ACK, DONE, FAIL, ABORT, PING = range(8)
CHUNK = 256 * 1024
WINDOW = 4 * CHUNK
LEASE_SECONDS = 90  # the guest, and with it the sandbox, ends when its owner has been silent for this long

SYSTEM_FOLDERS = "bin boot dev etc lib lib32 lib64 libx32 logs media mnt opt proc run runtime sbin sys tmp usr var"
LISTING = "/runtime/.listing"
GRADER_CAPABILITY = 28  # CAP_LEASE: harmless, and held by graders alone; see `shield`
NET_ADMIN = 12
GRADER_GROUP = 61234
ctypes: Any = _ctypes  # the package around it would add a quarter to the guest's start
Int: Any = type("Int", (ctypes._SimpleCData,), {"_type_": "i"})
Function: Any = type("Function", (ctypes.CFuncPtr,), {"_flags_": ctypes.FUNCFLAG_CDECL, "_restype_": Int})


class Libc:
    _handle = ctypes.dlopen(None, 0)

    def __getattr__(self, name: str) -> Any:
        setattr(self, name, Function((name, self)))
        return getattr(self, name)


libc = Libc()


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


def processes() -> dict[int, tuple[int, int, bytes]]:
    """The parent, session and state of every live process below this one."""
    found = {}
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        try:
            with open(f"/proc/{pid}/stat", "rb") as file:
                state, parent, _, session = file.read().rpartition(b")")[2].split()[:4]
        except (OSError, ValueError):
            continue
        if state != b"Z" and pid != os.getpid():
            found[pid] = int(parent), int(session), state
    if os.getpid() == 1:
        return found
    ours, fresh = set(), {os.getpid()}  # in the cloud, the provider's own programs run here too
    while fresh:
        ours |= fresh
        fresh = {pid for pid in found if found[pid][0] in ours} - ours
    return {pid: found[pid] for pid in found if pid in ours}


def signal_each(pids: set[int], number: int) -> None:
    for pid in pids:
        libc.kill(pid, number)  # unlike os.kill, silent about a process that has gone


def kill_tree(root: int) -> None:
    """Freeze the process, its session and its descendants until none can fork away, then kill them."""
    tree: set[int] = set()
    fresh = {root}
    while fresh:
        signal_each(fresh, signal.SIGSTOP)
        tree |= fresh
        fresh = {pid for pid, kin in processes().items() if tree.intersection(kin)} - tree
    signal_each(tree, signal.SIGKILL)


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


def tar(*arguments: str) -> None:
    """Become the image's tar, which is twice as fast as Python's; return if it has none."""
    for path in ("/usr/bin/tar", "/bin/tar"):
        if os.access(path, os.X_OK):
            os.execve(path, ["tar", *arguments], {"LC_ALL": "C"})


def contents(path: str) -> list[str]:
    """What an archive of a folder starts from."""
    return sorted("./" + name for name in set(os.listdir("/")) - set(SYSTEM_FOLDERS.split())) if path == "/" else ["."]


def pack(path: str, without: list[str]) -> None:
    os.chdir(path)
    write_tar(contents(path), {"./" + os.path.relpath(each, path) for each in without}, recursive=True)


def pack_one(path: str, patterns: list[str]) -> None:
    """A file or folder under its own name. A link is followed to it, but not inside it."""
    os.chdir(os.path.dirname(os.path.realpath(path)))
    write_tar([os.path.basename(os.path.realpath(path)) or "."], set(patterns), recursive=True)


def write_tar(names: list[str], left_out: set[str], recursive: bool) -> None:
    if sum(map(len, names)) < 100_000:
        options = [f"--exclude={name}" for name in left_out] + ["--no-recursion"] * (not recursive)
        tar("-cf", "-", "-b", "128", *options, "--", *names)
    import tarfile

    with open(1, "wb") as out, tarfile.open(fileobj=out, mode="w|") as archive:
        for name in filter(os.path.lexists, names):
            archive.add(name, None, recursive, filter=lambda member: None if member.name in left_out else member)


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
        remove(path)  # a file or a dangling link that is in the way
        os.makedirs(path, exist_ok=True)
        if owner:
            os.chown(path, *account(owner)[:2])


def write(path: str, data: bytes, owner: str | None) -> None:
    make_folders(os.path.dirname(path), owner)
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NONBLOCK, 0o644), "wb") as file:
        file.write(data)
    os.chown(path, *(account(owner)[:2] if owner else (0, 0)))


def read(path: str, limit: int) -> bytes:
    """A marker byte and the start of a regular file; nothing for anything else."""
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            return b"+" + file.read(limit) if stat.S_ISREG(os.fstat(file.fileno()).st_mode) else b""
    except OSError:
        return b""


def process_states() -> bytes:
    return b"".join(state for _, _, state in processes().values())


def changes(since: float, ignored: set[str]) -> Iterator[str]:
    """The paths that were changed after `since`, each folder before what is in it."""
    # On an overlay, a change copies up every folder above it, so those older than the container can be passed over.
    overlay = b" / overlay " in read("/proc/mounts", 4096) and os.path.exists("/.dockerenv")
    born, folders = os.stat("/.dockerenv").st_ctime - 1 if overlay else 0, ["/"]
    while folders:
        try:
            for entry in os.scandir(folders.pop()):
                if not {entry.path, entry.name} & ignored:
                    changed = entry.stat(follow_symlinks=False).st_ctime
                    if changed > since:
                        yield entry.path
                    is_folder = entry.is_dir(follow_symlinks=False)
                    if is_folder and changed > born and not os.statvfs(entry.path).f_flag & os.ST_RDONLY:
                        folders.append(entry.path)
        except OSError:
            continue


def pack_changes(since: float, workdir: str, skip: list[str]) -> None:
    """Archive what changed outside the workdir, if anything did, with a listing from which deletions follow."""
    inside = {os.path.normpath(os.path.join(workdir, name)) for name in contents(workdir)}
    paths = list(changes(since, {"/dev", "/proc", "/sys", LISTING, *skip, *inside}))
    folders = [path for path in paths if os.path.isdir(path) and not os.path.islink(path)]
    if paths:
        listing = [
            "/".join(os.listdir(folder)) + "\0" + folder for folder in folders if os.stat(folder).st_mtime > since
        ]
        write(LISTING, os.fsencode("\0".join(listing)), None)
        os.chdir("/")
        write_tar(["." + path for path in [*paths, LISTING]], set(), recursive=False)


def apply_deletions() -> None:
    listing = os.fsdecode(read(LISTING, 2**30)[1:]).split("\0")
    for names, folder in zip(listing[::2], listing[1::2]):  # noqa: B905 (Python 3.7)
        for name in set(os.listdir(folder)) - set(names.split("/")):
            if os.path.join(folder, name) != "/opt/quadrat":
                remove(os.path.join(folder, name))


def fence(rules: bytes, is_final: bool) -> None:
    """Hand firewall rules to the kernel and, if they are final, give up the right to change them."""
    netlink = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, 12)  # NETLINK_NETFILTER
    netlink.settimeout(30)
    netlink.send(rules)
    (error,) = struct.unpack_from("=i", netlink.recv(65536), 16)
    netlink.close()
    if error or (is_final and libc.prctl(24, NET_ADMIN, 0, 0, 0)):  # PR_CAPBSET_DROP
        raise OSError(os.strerror(-error))
    limit_capabilities(is_final << NET_ADMIN)


def limit_capabilities(dropped: int) -> None:
    """Also empties the inheritable set, through which commands would get GRADER_CAPABILITY back."""
    version, sets = (Int * 2)(0x20080522, 0), (Int * 6)()
    libc.capget(version, sets)
    sets[0], sets[1], sets[2], sets[5] = sets[0] & ~dropped, sets[1] & ~dropped, 0, 0
    libc.capset(version, sets)


def kind(path: str) -> bytes:
    if os.path.isdir(path):
        return b"folder" if os.listdir(path) else b"empty"
    return b"file" if os.path.isfile(path) else b""


def clock() -> bytes:
    """A time after that of every file so far, and before that of any later one. File times lag by a tick."""
    now = time.time()
    while time.clock_gettime(5) <= now:  # CLOCK_REALTIME_COARSE
        time.sleep(0.001)
    return b"%f" % now


def bytecode() -> bytes:
    """Its own, for the next sandbox of the same image: compiling takes as long as the rest of its start."""
    return marshal.dumps(globals()["CODE"])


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


def home(user: str | None) -> bytes:
    return os.fsencode(account(user)[3])


IMMEDIATE = {
    f.__name__: f
    for f in (settle, reset, fence, apply_deletions, write, read, process_states, kind, clock, home, bytecode, place)
}
FORKED = {f.__name__: f for f in (execute, pack, pack_one, unpack, pack_changes)}


class Stream:
    """Copies from the file descriptor `source` to the host, and from the host to `sink`."""

    def __init__(self, guest: Guest, number: int, source: int | None, sink: int) -> None:
        self.guest, self.number, self.source = guest, number, source
        self.sink: int | None = sink
        self.credit, self.inbox, self.input_ended = WINDOW, bytearray(), False
        os.set_blocking(sink, False)
        guest.streams[number] = self

    def interests(self) -> Iterator[tuple[int, int, Callable[[], None]]]:
        if self.source is not None and self.credit > 0:
            yield self.source, select.POLLIN, self.pull
        if self.sink is not None and (self.inbox or self.input_ended):
            yield self.sink, select.POLLOUT, self.push

    def pull(self) -> None:
        assert self.source is not None
        data = take(self.source)
        self.credit -= len(data)
        self.guest.send(DATA if data else EOF, self.number, data)
        if not data:
            os.close(self.source)
            self.source = None

    def push(self) -> None:
        assert self.sink is not None
        try:
            count = os.write(self.sink, self.inbox)
        except BlockingIOError:
            return
        except OSError:  # nobody reads any more
            count = len(self.inbox)
        del self.inbox[:count]
        if count:
            self.guest.send(ACK, self.number, count.to_bytes(4, "big"))
        if self.input_ended and not self.inbox:
            libc.shutdown(self.sink, socket.SHUT_WR)
            os.close(self.sink)
            self.sink = None
            self.input_written()

    def input_written(self) -> None:
        self.guest.send(DONE, self.number)
        self.abort()

    def abort(self) -> None:
        del self.guest.streams[self.number]
        for fd in (self.source, self.sink):
            if fd is not None:
                os.close(fd)


class Process(Stream):
    """A forked operation. The start and end of its output are kept; stdout can go to the host instead."""

    def __init__(self, guest: Guest, number: int, job: Callable[[], None], options: dict[str, Any]) -> None:
        stdin, sink = os.pipe()
        self.log, stderr = os.pipe()
        source, stdout = os.pipe() if options["stream"] else (None, stderr)
        if source is not None:
            libc.fcntl(source, 1031, CHUNK)  # F_SETPIPE_SZ
        try:
            self.pid = os.fork()
            if self.pid == 0:
                run_child(job, stdin, stdout, stderr)
        finally:
            for fd in {stdin, stdout, stderr}:
                os.close(fd)
        super().__init__(guest, number, source, sink)
        self.deadline = time.monotonic() + (options["timeout"] or 1e9)
        self.half, self.kept, self.dropped = options["keep"] // 2, bytearray(), 0
        self.logging, self.timed_out = True, False

    def interests(self) -> Iterator[tuple[int, int, Callable[[], None]]]:
        yield from super().interests()
        if self.logging:
            yield self.log, select.POLLIN, self.collect

    def collect(self) -> None:
        data = take(self.log)
        self.logging = bool(data)
        self.kept += data
        self.dropped += max(0, len(self.kept) - 2 * self.half)
        del self.kept[self.half : -self.half]

    def input_written(self) -> None:
        pass

    def exited(self, code: int) -> None:
        """A command ends with its process, though a server that it started may hold the pipes open."""
        for fd, drain in ((self.source, self.pull), (self.log, self.collect)):
            if fd is not None and select.select([fd], [], [], 0)[0]:
                drain()
        if self.dropped:
            self.kept[self.half : self.half] = b"\n[... %d bytes left out ...]\n" % self.dropped
        self.guest.send(DONE, self.number, EXIT.pack(code, self.timed_out) + self.kept)
        self.forget()

    def abort(self) -> None:
        kill_tree(self.pid)
        self.forget()

    def forget(self) -> None:
        self.guest.strays.update(fd for fd in (self.source, self.log) if fd is not None)
        self.source = None
        super().abort()


def take(fd: int) -> bytes:
    try:
        return os.read(fd, CHUNK)
    except OSError:
        return b""


def run_child(job: Callable[[], None], *stdio: int) -> None:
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


class Guest:
    def __init__(self) -> None:
        self.input, self.output = os.dup(0), os.dup(1)
        self.received, self.expected, self.sent = bytearray(), 0, 0
        self.streams: dict[int, Stream] = {}
        self.strays: set[int] = set()  # pipes of ended commands, drained so that their servers never block
        self.listener: Any = None
        self.connections = 0

    def send(self, kind: int, stream: int, payload: bytes | bytearray = b"") -> None:
        frame = memoryview(HEADER.pack(kind, stream, self.sent, len(payload)) + payload)
        self.sent += 1
        while frame:
            frame = frame[os.write(self.output, frame) :]

    def receive(self) -> None:
        data = take(self.input)
        if not data:
            os._exit(0)
        signal.alarm(LEASE_SECONDS)
        self.received += data
        while len(self.received) >= HEADER.size:
            kind, stream, sequence, length = HEADER.unpack_from(self.received)
            end = HEADER.size + length
            if len(self.received) < end:
                break
            if sequence != self.expected:
                os._exit(1)
            self.expected += 1
            self.handle(kind, stream, bytes(self.received[HEADER.size : end]))
            del self.received[:end]

    def handle(self, kind: int, number: int, payload: bytes) -> None:
        stream = self.streams.get(number)
        if kind == PING:
            self.send(PING, 0)
        elif kind == OPEN:
            try:
                self.start(number, *marshal.loads(payload))
            except (OSError, ValueError) as error:
                self.send(FAIL, number, os.fsencode(str(error)))
        elif stream and kind == DATA:
            stream.inbox += payload
        elif stream and kind == EOF:
            stream.input_ended = True
        elif stream and kind == ACK:
            stream.credit += int.from_bytes(payload, "big")
        elif stream and kind == ABORT:
            stream.abort()

    def start(self, number: int, name: str, arguments: list[Any], options: dict[str, Any]) -> None:
        if name in FORKED:
            Process(self, number, lambda: FORKED[name](*arguments), options)
        else:
            operation = self.listen if name == "listen" else IMMEDIATE[name]
            self.send(DONE, number, operation(*arguments) or b"")

    def listen(self, is_redirected: bool = False) -> bytes:
        self.is_redirected = is_redirected
        self.listener = socket.socket()
        self.listener.bind(("127.0.0.1", 0))
        self.listener.listen(512)
        return b"%d" % self.listener.getsockname()[1]

    def accept(self) -> None:
        connection = socket.socket(fileno=self.listener._accept()[0])
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        destination = (Int * 4)()
        if self.is_redirected:  # SO_ORIGINAL_DST
            libc.getsockopt(connection.fileno(), 0, 80, destination, (Int * 1)(16))
        self.connections += 2  # the host's streams have odd numbers
        Stream(self, self.connections, os.dup(connection.fileno()), connection.detach())
        self.send(OPEN, self.connections, bytes(destination))

    def drain(self, fd: int) -> None:
        if not take(fd):
            self.strays.remove(fd)
            os.close(fd)

    def reap(self, wakeup: int) -> None:
        take(wakeup)
        while True:
            try:
                pid, status = os.waitpid(-1, os.WNOHANG)
            except ChildProcessError:
                return
            if not pid:
                return
            code = 128 + os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
            for process in self.running():
                if process.pid == pid:
                    process.exited(code)

    def running(self) -> list[Process]:
        return [stream for stream in self.streams.values() if isinstance(stream, Process)]

    def serve(self, wakeup: int) -> None:
        while True:
            wanted = [interest for stream in self.streams.values() for interest in stream.interests()]
            wanted += [(fd, select.POLLIN, lambda fd=fd: self.drain(fd)) for fd in self.strays]
            if self.listener and len(self.streams) < 256:
                wanted.append((self.listener.fileno(), select.POLLIN, self.accept))
            wanted += [
                (self.input, select.POLLIN, self.receive),
                (wakeup, select.POLLIN, lambda: self.reap(wakeup)),
            ]
            poll = select.poll()
            for fd, events, _ in wanted:
                poll.register(fd, events)
            ready = {fd for fd, _ in poll.poll(100 if self.running() else None)}
            count = len(self.streams)
            for fd, _, handler in wanted:
                if fd in ready and len(self.streams) == count:  # a stream that ended took its descriptors along
                    handler()
            for process in self.running():
                if not process.timed_out and time.monotonic() > process.deadline:
                    process.timed_out = True
                    kill_tree(process.pid)


def main() -> None:
    guest = Guest()
    # Keep the channel away from other processes: `echo > /proc/1/fd/1` is a common idiom in containers.
    nothing = os.open(os.devnull, os.O_RDWR)
    os.dup2(nothing, 0)
    os.dup2(nothing, 1)
    libc.prctl(4, 0, 0, 0, 0)  # PR_SET_DUMPABLE
    libc.prctl(36, 1, 0, 0, 0)  # PR_SET_CHILD_SUBREAPER
    limit_capabilities(0)
    os.umask(0o022)
    wakeup, ring = os.pipe()
    os.set_blocking(ring, False)
    signal.set_wakeup_fd(ring)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.signal(signal.SIGALRM, lambda *_: os._exit(1))
    signal.alarm(LEASE_SECONDS)
    guest.serve(wakeup)


if __name__ == "__main__":
    main()
