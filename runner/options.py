"""What a caller can change about a matrix, and the variables that come with one."""

import contextlib
import io
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from dotenv import dotenv_values
from dotenv.parser import parse_stream

from ..scoring.errors import InputError
from ..scoring.results import Location
from .reading.documents import read_text


@dataclass(frozen=True)
class Options:
    out: Location | None = None
    """The results folder. By default `results/NAME` beside the matrix."""
    only: Mapping[str, str | Sequence[str]] = field(default_factory=dict)
    """For some axes, or `task`, the values to keep."""
    trials: int | None = None
    sandbox: str | None = None
    concurrency: int | None = None
    budget: float | None = None
    address: str | None = None
    """A Ray cluster to join. By default a private Ray is started on this machine."""
    until_decided: bool = False
    """Stop paying for arms that are clearly beaten."""
    reuse: Location | None = None
    """A results folder whose trials of the same configurations are copied in."""
    rehearse: bool = False
    """Play every model with the scripted server, for free, into a results folder of its own."""


def matrix_file(location: Location) -> Path:
    return Path(location, "matrix.yaml") if os.path.isdir(location) else Path(location)


@contextlib.contextmanager
def dotenv(matrix: Location) -> Iterator[None]:
    """Add the variables of `.env`, beside the matrix or in the current folder, that are not set already."""
    added: dict[str, str] = {}
    for path in (Path(".env"), matrix_file(matrix).parent / ".env"):
        if path.is_file():
            added |= {name: value for name, value in _read_dotenv(path).items() if value and not os.environ.get(name)}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            os.environ.pop(name, None)


def _read_dotenv(path: Path) -> dict[str, str | None]:
    """Its errors quote no line, since any may hold a secret."""
    text, lines = read_text(path), {}
    for name, value, (source, start), is_broken in parse_stream(io.StringIO(text)):
        line = start + source.removesuffix(source.lstrip()).count("\n")  # it starts at the blank lines above
        if is_broken or (name and value is None):
            raise InputError(f"{path}:{line}: expected NAME=value, with any quotes closed")
        if name and lines.setdefault(name, line) != line:
            raise InputError(f"{path}:{line}: {name!r} is given twice; the first is at {path}:{lines[name]}")
    return dotenv_values(stream=io.StringIO(text))
