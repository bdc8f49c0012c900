"""The error for anything that the user has to put right."""

import difflib
from collections.abc import Iterable


class InputError(Exception):
    """Bad input, found before anything was spent. The message names the file, the place and the cause."""


class Incomplete(InputError):
    """A run could not go on, for a reason outside the matrix. What was finished is kept."""


def suggest(name: object, valid: Iterable[str]) -> str:
    """The end of a message about an unknown name: the nearest valid one, or the list."""
    names = sorted(valid)
    if nearest := difflib.get_close_matches(str(name), names, n=1, cutoff=0.55):
        return f"did you mean {nearest[0]!r}?"
    return "choose from " + (", ".join(names[:25]) or "(none)") + (", ..." if len(names) > 25 else "")
