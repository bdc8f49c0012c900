"""A shard's folder of immutable journal files, which are applied in order of name.

A name starts with its writer's epoch, so whatever a displaced launcher still writes comes before, and yields to,
its successor's records. A snapshot holds all that its writer knew, and stands in for the files before it.
"""

import contextlib
import json
import re
import secrets
from collections import defaultdict
from collections.abc import Iterable

from ..tables import FORMAT, KEYS
from .files import Files
from .shard import Record, Shard

FOLDER = "journal/shards"
SNAPSHOT, LATE = ".snapshot.json", "late-"


def encode(value: object) -> bytes:
    """JSON that Parquet can hold: a lone surrogate, as a model or a file name can bring, becomes `?`."""
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")


def content(records: list[Record]) -> bytes:
    return encode({"format": FORMAT, "records": records})


def listing(files: Files, below: str = "") -> dict[str, list[str]]:
    """The names of each shard's files."""
    names = defaultdict(list)
    for path in files.sizes(f"{FOLDER}/{below}"):
        names[path.split("/")[2]].append(path.rpartition("/")[2])
    return names


def load(files: Files, name: str) -> Shard:
    """It may be compacted meanwhile, so the reading holds only if no snapshot has appeared."""
    names = listing(files, name)[name]
    while True:
        shard = None
        with contextlib.suppress(FileNotFoundError):
            contents, shard = files.each(files.read_json, [f"{FOLDER}/{name}/{file}" for file in names]), Shard()
            for file, each in zip(names, contents, strict=True):
                shard.apply(each["records"], is_snapshot=file.endswith(SNAPSHOT))
            shard.files = names
        before, names = names, listing(files, name)[name]
        if shard and position(names)[0] == position(before)[0]:
            return shard


def next_name(names: list[str], epoch: int, suffix: str = ".json") -> str:
    matches = (re.match(r"e(\d+)-(\d+)", name) for name in reversed(names))
    last, number = next(((int(match[1]), int(match[2])) for match in matches if match), (0, 0))
    return f"e{max(epoch, last):07d}-{number + 1:09d}-{secrets.token_hex(4)}{suffix}"


def late_name() -> str:
    """For `spending`, which no successor overrides."""
    return f"{LATE}{secrets.token_hex(8)}.json"


def position(names: Iterable[str]) -> tuple[str, int]:
    """The last snapshot, and how many files follow it. It only ever rises, unless files are lost."""
    regular = [name for name in names if not name.startswith(LATE)]
    base = max((name for name in regular if name.endswith(SNAPSHOT)), default="")
    return base, sum(name > base for name in regular)


def spending(records: Iterable[Record]) -> list[Record]:
    """The part of a displaced launcher's records that still counts."""
    return [
        (table, row if table == "calls" else {key: row[key] for key in ("attempt_id", KEYS[table], "sandbox_cost_usd")})
        for table, row in records
        if table == "calls" or row.get("sandbox_cost_usd")
    ]
