"""What the runs in a results folder have said about its cells."""

import functools
import hashlib
import json
import re
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from ..checks import Rule
from ..errors import InputError
from ..tables import FORMAT, Row

if TYPE_CHECKING:
    from .files import Files


def fingerprint(value: Any) -> str:
    """A short hash of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


@dataclass
class Catalog:
    runs: list[Row] = field(default_factory=list)
    cells: dict[str, Row] = field(default_factory=dict)
    """Every cell there has been, as last described: task, labels, configuration, rules, wanted trials."""

    @classmethod
    def read(cls, files: "Files") -> "Catalog":
        catalog = cls()
        for name in files.sizes("runs"):
            if not re.fullmatch(r"runs/\d{5,}-[^/]+\.json", name):
                continue
            run = files.read_json(name)
            if run["format"] > FORMAT:
                raise InputError(f"{files.location} has results format {run['format']}; upgrade Quadrat to open it")
            catalog.add(run)
        return catalog

    def add(self, run: Row) -> None:
        """A run holds the ids of all current cells, but describes only those that are new or changed."""
        self.runs.append(run)
        self.cells |= {cell["cell_id"]: cell for cell in run["cells"]}
        for derived in ("current", "axes", "stamp"):
            self.__dict__.pop(derived, None)

    @property
    def pins(self) -> dict[str, str]:
        """Choices that were made once and hold on resume: the back end, image ids, harness versions."""
        return self.runs[-1]["pins"] if self.runs else {}

    @functools.cached_property
    def current(self) -> dict[str, Row]:
        return {cell_id: self.cells[cell_id] for cell_id in self.runs[-1]["current"]} if self.runs else {}

    @functools.cached_property
    def axes(self) -> list[str]:
        return list({axis: None for cell in self.current.values() for axis in cell["labels"]})

    @functools.cached_property
    def stamp(self) -> str:
        """Changes whenever the tables would be derived differently."""
        cells = [[cell_id, cell["rules"], cell["columns"]] for cell_id, cell in self.current.items()]
        return fingerprint([self.axes, self.axes_of("history/"), cells])

    def axes_of(self, table: str) -> list[str]:
        if table.startswith("history/"):
            return list({axis: None for cell in self.cells.values() for axis in cell["labels"]})
        return self.axes

    def rules(self, cell_id: str) -> list[Rule]:
        return [Rule(**rule) for rule in self.cells[cell_id]["rules"]]
