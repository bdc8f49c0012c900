"""The `${VAR}` templates of a task. They read this machine's variables only where the matrix allows that."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Self

from ...scoring.storage.catalog import fingerprint

TEMPLATE = re.compile(r"\$\{([^}:]+)(?::-(.*))?\}")
EMBEDDED = re.compile(r"\$\{([^}:]+)(?::-([^}]*))?\}")
SECRET_NAME = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD|PASSWD|CREDENTIALS?)(_ID|_?\d+)?$", re.IGNORECASE)
SHORTEST_SECRET = 16
"""A shorter value could be any word, and taking it out of the stored work would change that."""


def _is_secret(name: str, value: str) -> bool:
    """SORT_KEY=date is none, and has to tell cells apart."""
    ending = SECRET_NAME.search(name)
    return bool(ending and (len(value) >= SHORTEST_SECRET or ending[1].upper() not in ("KEY", "TOKEN")))


def references(texts: Iterable[str], pattern: re.Pattern[str] | None = None) -> Iterator[tuple[str, bool]]:
    """The variable of each template, and whether it has a default. With no pattern, a template is a whole value."""
    for text in texts:
        for match in pattern.finditer(text) if pattern else filter(None, [TEMPLATE.fullmatch(text)]):
            yield match[1], match[2] is not None


def fill(env: Mapping[str, str], values: Mapping[str, str]) -> dict[str, str]:
    """As in Harbor, a variable that is set but empty stays empty."""
    return {
        name: values.get(match[1], match[2] or "") if (match := TEMPLATE.fullmatch(text)) else text
        for name, text in env.items()
    }


def fill_embedded(env: Mapping[str, str], values: Mapping[str, str]) -> dict[str, str]:
    return {name: EMBEDDED.sub(lambda m: values.get(m[1], m[2] or ""), text) for name, text in env.items()}


@dataclass(frozen=True)
class Variables:
    allowed: frozenset[str] = frozenset()
    values: Mapping[str, str] = field(default_factory=dict, repr=False)
    marks: Mapping[str, str] = field(default_factory=dict)
    """What stands for each value in hashes and results: a secret's name alone, so that a new key reruns nothing."""

    @classmethod
    def read(cls, allowed: Iterable[str], pins: dict[str, str]) -> Self:
        """Marks are pinned, so that `gate` finds the same cells where the variables are not set."""
        values = {name: os.environ[name] for name in allowed if name in os.environ}
        for name, value in values.items():
            pins[f"variable {name}"] = f"${name}" + ("" if _is_secret(name, value) else f" {fingerprint(value)}")
        marks = {name: pins[f"variable {name}"] for name in allowed if f"variable {name}" in pins}
        return cls(frozenset(allowed), values, marks)

    @property
    def secrets(self) -> list[str]:
        return [each for name, each in self.values.items() if SECRET_NAME.search(name) and len(each) >= SHORTEST_SECRET]

    def lack(self, name: str, has_default: bool) -> str | None:
        """Why a template cannot be filled, if it cannot."""
        if name in self.values or (has_default and name not in self.marks):
            return None
        if name in self.allowed:
            return f"it reads {name}, which is not set; export it, or put it in .env beside the matrix"
        return f"it reads {name} from this machine; to allow that, add `host_variables: [{name}]` to the matrix"
