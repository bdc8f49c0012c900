"""What the coordinator and an actor tell each other."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from ...runner.trials.ending import Ending
from ...scoring.checks import Grade
from ...scoring.storage.shard import Record


@dataclass(frozen=True)
class Terms:
    """What holds for a whole run. It goes to an actor as a call's argument, which Ray neither logs nor keeps."""

    run_id: str
    labels: Mapping[str, str]
    backends: frozenset[str]
    is_budgeted: bool
    is_remote: bool
    """The actors may be on other machines than the launcher."""
    version: str
    credentials: Mapping[str, str] = field(repr=False)
    """The keys of the models' providers."""
    variables: Mapping[str, str] = field(repr=False)
    """What back ends and toolboxes read from the environment."""


@dataclass(frozen=True)
class Stored:
    """An attempt whose worker has finished. Its files are sent ahead of the order."""

    grades: list[Grade]
    outside_archive: str | None
    replay: str | None


class Order(NamedTuple):
    attempt_id: str
    cell_id: str
    stored: Stored | None


@dataclass
class Report:
    """All that has happened on an actor since its last report. Files are written first, then records."""

    parts: list[tuple[str, str, bytes, bool]] = field(default_factory=list)
    """An attempt's id, a file's name, data, and whether the file ends there."""
    records: list[Record] = field(default_factory=list)
    asks: list[tuple[str, float, float]] = field(default_factory=list)
    """An attempt's id, what it has used, and what more it needs."""
    ended: dict[str, Ending | None] = field(default_factory=dict)
    """Attempts that are over, and what cut each short, if anything."""
    wants: list[str] = field(default_factory=list)
    """Parcels that its node lacks."""
    refusals: dict[str, float] = field(default_factory=dict)
    """Credentials that were rate-limited, with the wait that the provider asked for."""
    outages: dict[str, str] = field(default_factory=dict)
    """Back ends that do not answer on its node, and why."""
