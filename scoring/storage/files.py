"""A results folder as files, on a local disk or in an object store."""

import contextlib
import functools
import json
import os
import time
import uuid
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any, TypeVar

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import fs

from ..errors import InputError

T = TypeVar("T")
R = TypeVar("R")
LOCAL_THREADS, REMOTE_THREADS = 4, 32
READ_TRIES = 3


class Unreachable(InputError, OSError):
    """The object store does not answer, or refuses the credentials."""


def _connect(url: str) -> tuple[fs.FileSystem, str]:
    if not url.startswith("s3://") or "?" in url or "@" in url:
        return fs.FileSystem.from_uri(url)
    root = url.removeprefix("s3://")
    endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
    region = region or ("us-east-1" if endpoint else fs.resolve_s3_region(root.partition("/")[0]))
    # A small file takes one request, and the parts of a large one do not queue up in memory.
    system = fs.S3FileSystem(
        region=region, endpoint_override=endpoint, allow_delayed_open=True, background_writes=False
    )
    return system, root


def _looks_whole(name: str, data: bytes) -> bool:
    return data.rstrip().endswith({".parquet": b"PAR1", ".json": b"}"}.get(os.path.splitext(name)[1], b""))


def _patiently(method: Callable[..., R]) -> Callable[..., R]:
    @functools.wraps(method)
    def retry(files: "Files", *arguments: object, **keys: object) -> R:
        deadline = time.monotonic() + files.patience
        while True:
            try:
                return method(files, *arguments, **keys)
            except OSError as error:
                if files.is_local or isinstance(error, FileNotFoundError) or time.monotonic() >= deadline:
                    files.patience *= isinstance(error, FileNotFoundError)  # once it has run out, the rest fail at once
                    raise
                time.sleep(2)

    return retry


class Files:
    patience: float = 0
    """For how many seconds a request to an object store is tried again."""

    def __init__(self, location: str | os.PathLike[str]) -> None:
        self.location = os.fspath(location)
        try:
            local = fs.LocalFileSystem(), os.path.abspath(location)
            self.system, root = _connect(self.location) if "://" in self.location else local
        except (OSError, ValueError) as error:
            raise InputError(f"{self.location}: {error}") from None
        self.root, self.is_local = root.rstrip("/"), isinstance(self.system, fs.LocalFileSystem)

    @functools.cached_property
    def pool(self) -> ThreadPoolExecutor:
        return ThreadPoolExecutor(LOCAL_THREADS if self.is_local else REMOTE_THREADS, "quadrat-files")

    def each(self, work: Callable[[T], R], items: Iterable[T]) -> list[R]:
        """Map, with an object store's requests overlapping. None is still under way when it returns or raises."""
        items = list(items)
        if self.is_local or len(items) < 2:
            return [work(item) for item in items]
        wait(futures := [self.pool.submit(work, item) for item in items])
        return [future.result() for future in futures]

    def path(self, name: str) -> str:
        return f"{self.root}/{name}".rstrip("/")

    @_patiently
    def sizes(self, folder: str) -> dict[str, int]:
        """The files below a folder, in order of name, without drafts."""
        try:
            found = self.system.get_file_info(fs.FileSelector(self.path(folder), allow_not_found=True, recursive=True))
        except OSError as error:
            if self.is_local:
                raise
            raise Unreachable(f"{self.location}: cannot list it: {error}") from None
        start = len(self.root) + 1
        return dict(
            sorted((each.path[start:], each.size) for each in found if each.is_file and each.base_name[0] != ".")
        )

    @_patiently
    def exists(self, name: str) -> bool:
        return self.system.get_file_info(self.path(name)).type != fs.FileType.NotFound

    def open(self, name: str) -> pa.NativeFile:
        return self.system.open_input_file(self.path(name))

    @_patiently
    def read(self, name: str) -> bytes:
        """An object store gives the size and the bytes in two requests, and the file may be replaced between them."""
        for tries_left in reversed(range(READ_TRIES)):
            try:
                with self.open(name) as file:
                    data = file.read()
                if self.is_local or not tries_left or _looks_whole(name, data):
                    return data
            except OSError as error:
                if self.is_local or not tries_left or isinstance(error, FileNotFoundError):
                    raise
        raise AssertionError

    def read_table(self, name: str, columns: Sequence[str] | None = None) -> pa.Table:
        return pq.ParquetFile(pa.BufferReader(self.read(name))).read(columns, use_threads=False)

    def discard(self, name: str) -> None:
        """Delete a file that does no harm if it stays."""
        with contextlib.suppress(OSError):
            self.system.delete_file(self.path(name))

    def read_json(self, name: str) -> Any:
        try:
            return json.loads(self.read(name))
        except ValueError as error:
            raise InputError(f"{self.path(name)} is damaged: {error}") from None

    def create(self, name: str) -> pa.NativeFile:
        if self.is_local:
            os.makedirs(os.path.dirname(self.path(name)), exist_ok=True)
        return self.system.open_output_stream(self.path(name), compression=None)

    @_patiently
    def replace(self, name: str, data: bytes | pa.Buffer, durable: bool = False) -> None:
        """Write a file so that readers see all of it or none. An object store does that by itself."""
        if not self.is_local:
            with self.create(name) as file:
                file.write(data)
            return
        target = Path(self.path(name))
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = target.with_name(f".{uuid.uuid4().hex}.draft")
        try:
            with draft.open("wb") as file:
                file.write(data)
                file.flush()
                if durable:
                    os.fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
        if durable:
            self.sync(os.path.dirname(name))

    def sync(self, name: str) -> None:
        """Make a local file, or a folder's names, survive a power cut, on the file systems that can."""
        handle = os.open(self.path(name), os.O_RDONLY)
        try:
            with contextlib.suppress(OSError):
                os.fsync(handle)
        finally:
            os.close(handle)
