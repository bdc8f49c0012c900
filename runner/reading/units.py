"""Durations, sizes, money and paths, in the spellings that people use."""

import difflib
import os
import re
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo

from .documents import read_text
from .reach import Reach

_NUMBER = r"(\d+(?:\.\d*)?|\.\d+)"
_SECONDS = {
    name: seconds
    for seconds, names in {
        0.001: "ms",
        1: "s sec secs second seconds",
        60: "m min mins minute minutes",
        3600: "h hr hrs hour hours",
        86400: "d day days",
    }.items()
    for name in names.split()
}


def seconds(value: Any) -> float:
    """`90`, `30m`, `1h 30m`, `2 hours`. A bare number is seconds."""
    text = str(value).strip().lower()
    if re.fullmatch(_NUMBER, text):
        return float(text)
    parts = re.findall(part := rf"{_NUMBER}\s*([a-z]+)\s*", text[:100])
    if not parts or re.sub(part, "", text[:100]) or any(unit not in _SECONDS for _, unit in parts):
        raise ValueError(f"{value!r} is not a duration such as 90s, 30m or 1h30m")
    return sum(float(number) * _SECONDS[unit] for number, unit in parts)


def megabytes(value: Any) -> int:
    """`512MB`, `4GB`, `4Gi`, `4g`. All are powers of 1024, as in Docker."""
    match = re.fullmatch(rf"{_NUMBER}\s*([kmgt])i?b?", str(value).strip().lower())
    if not match:
        raise ValueError(f"{value!r} is not a size with a unit, such as 512MB or 4GB")
    return round(float(match[1]) * 1024 ** ("kmgt".index(match[2]) - 1))


def dollars(value: Any) -> float:
    """`50`, `$50`, `$1,500.50`, `50 USD`."""
    if isinstance(value, int | float):
        return value
    number = re.sub(r"^(us\$|\$|usd)\s*|\s*(\$|usd)$", "", str(value).strip().lower())
    if not re.fullmatch(rf"{_NUMBER}|[1-9]\d{{0,2}}([,_]\d{{3}})+(\.\d*)?", number):
        raise ValueError(f"{value!r} is not an amount such as 50, $0.50 or $1,500")
    return float(re.sub("[,_]", "", number))


def count(value: Any) -> int:
    """`200000`, `200_000`, `200k`, `1.5M`."""
    match = re.fullmatch(rf"{_NUMBER}\s*([km]?)", re.sub(r"[,_](?=\d{3})", "", str(value).strip().lower()))
    number = round(float(match[1]) * {"": 1, "k": 1e3, "m": 1e6}[match[2]], 6) if match else 0.5
    if number % 1:
        raise ValueError(f"{value!r} is not a whole number such as 50, 200k or 2M")
    return int(number)


def existing_path(value: Any, info: ValidationInfo) -> Path:
    """A path from the folder of the file that names it, which is the validation's context."""
    if not isinstance(value, str) or not value:
        raise ValueError("expected a path")
    path = Path(info.context or ".", os.path.expanduser(value))
    if not path.exists():
        raise ValueError(f"{path} does not exist")
    if isinstance(info.context, Reach):
        info.context.check(path)
    return path.resolve()


def _text_or_file(value: str, info: ValidationInfo) -> str:
    looks_like_path = re.fullmatch(r"(\.{1,2}|~)/.*|\S+\.(md|txt|jsonl)", value)
    path = Path(info.context or ".", value)
    if looks_like_path or os.path.isfile(path):
        return read_text(existing_path(value, info))
    is_like_name = re.fullmatch(r"[\w./-]{1,200}\.\w+", value) and path.parent.is_dir()
    if is_like_name and (meant := difflib.get_close_matches(path.name, os.listdir(path.parent), 1, cutoff=0.8)):
        raise ValueError(f"{path} is no file; did you mean {meant[0]!r}?")
    return value


def listed(value: Any) -> Any:
    """One item may stand for a list of one."""
    return value if isinstance(value, list | tuple) else [] if value is None else [value]


T = TypeVar("T")
Duration = Annotated[float, Field(gt=0), BeforeValidator(seconds)]
Megabytes = Annotated[int, Field(gt=0), BeforeValidator(megabytes)]
Dollars = Annotated[float, Field(ge=0), BeforeValidator(dollars)]
Count = Annotated[int, Field(gt=0), BeforeValidator(count)]
ExistingPath = Annotated[Path, BeforeValidator(existing_path)]
Many = Annotated[tuple[T, ...], BeforeValidator(listed)]
Prose = Annotated[str, AfterValidator(_text_or_file)]
