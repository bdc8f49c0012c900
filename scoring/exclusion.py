"""Leaving a trial out by hand, and undoing that."""

import contextlib
from collections.abc import Iterator

from .errors import InputError
from .outcomes import KEPT
from .results import Location, Results
from .storage.store import Store
from .tables import Row
from .trial import find_attempts


def exclude(location: Location, trial: str, reason: str) -> Row:
    """Move a trial, named as for `show`, to history, and return its attempt. The next `run` replaces it."""
    if not reason.strip():
        raise InputError("give the reason for leaving the trial out; it is listed with the results")
    with _opened(location) as (store, results):
        named = find_attempts(results, results.rows("attempts"), trial)
        kept = [row for row in named if row["status"] in KEPT]
        counted = [row for row in kept if row["excluded"] is None]
        if not counted:
            problem = (
                f"is already excluded: {kept[-1]['excluded']}" if kept else "has not finished, so it is in no score"
            )
            raise InputError(f"{trial} {problem}")
        return _change(store, counted[-1], excluded=reason.strip())


def include(location: Location, trial: str) -> Row:
    """Bring an excluded trial back, and return its attempt. If it was replaced, it takes the cell's next number."""
    with _opened(location) as (store, results):
        attempts = results.rows("attempts")
        excluded = [row for row in find_attempts(results, attempts, trial) if row["excluded"] is not None]
        if not excluded:
            raise InputError(f"{trial} is not excluded")
        if len(excluded) > 1:
            choices = ", ".join(f"{row['attempt_id']} ({row['excluded']})" for row in excluded)
            raise InputError(f"{trial} was excluded more than once; name one attempt: {choices}")
        attempt = excluded[0]
        siblings = [row for row in attempts if row["cell_id"] == attempt["cell_id"]]
        taken = {row["trial"] for row in siblings if row["status"] in KEPT and row["excluded"] is None}
        number = max(row["trial"] for row in siblings) + 1 if attempt["trial"] in taken else attempt["trial"]
        return _change(store, attempt, excluded=None, trial=number)


@contextlib.contextmanager
def _opened(location: Location) -> Iterator[tuple[Store, Results]]:
    Results(location, repair=False)  # refuses a folder without results, where a store would start one
    with contextlib.closing(Store(location)) as store:
        yield store, Results(location, repair=False)


def _change(store: Store, attempt: Row, **columns: object) -> Row:
    store.append([("attempts", {"attempt_id": attempt["attempt_id"], **columns})])
    return attempt | columns
