"""Numbers and untrusted text, made fit for a terminal."""

import re
import sys
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from ..scoring.wording import plural, usd

if TYPE_CHECKING:
    from rich.console import Console

    from ..scoring.billing import Bill

UNKNOWN = "?"
_UNPRINTABLE = re.compile(
    r"(?:\x1b\[|\x9b)[0-?]*[ -/]*[@-~]"  # colours and cursor moves
    r"|(?:\x1b[\]PX^_]|\x9d)[^\x07\x1b\x9c\n]*(?:\x07|\x1b\\|\x9c)"  # titles, links, the clipboard
    r"|\x1b[ -/]*[0-~]"
    r"|[\x00-\x08\x0b-\x1f\x7f-\x9f]"
    r"|[\u202a-\u202e\u2066-\u2069\ud800-\udfff]"  # changes of direction, and what cannot be encoded
)


def plain(text: str) -> str:
    """Text without terminal escapes and control characters. Newlines stay, and tabs become spaces."""
    return _UNPRINTABLE.sub("", text).expandtabs(4)


def one_line(text: str) -> str:
    return " ".join(plain(text).split())


def count(number: float | None) -> str:
    """A count to three figures: 950, 12.3k, 1.2M."""
    if number is None:
        return UNKNOWN
    for unit in ("", "k", "M", "B"):
        if number < 999.5:
            return f"{number:.3g}{unit}"
        number /= 1000
    return f"{number:,.0f}T"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return UNKNOWN
    if seconds < 9.95:
        return f"{seconds:.1f}s"
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60}h {minutes % 60:02d}m"
    return f"{minutes}m {rest:02d}s" if minutes else f"{rest}s"


def figure(value: float | None) -> str:
    """A score to two places, or more where two would turn it into a whole number such as 0 or 1."""
    if value is None:
        return UNKNOWN
    if value == round(value, 0):
        return f"{value + 0.0:.15g}"
    if abs(value) < 0.005:
        return f"{value:.1e}"
    places = next((n for n in range(2, 7) if round(value, n) != round(value, 0)), 2)
    return f"{value:.{places}f}"


def bill_line(bill: "Bill") -> str:
    """What was spent, by role. It says "at least" unless every cost is known and settled."""
    is_exact = not bill.unknown and not bill.unsettled_usd
    line = f"Spent {'' if is_exact else 'at least '}{usd(bill.total_usd)}"
    if parts := [f"{role} {usd(amount)}" for role, amount in bill.usd.items() if amount]:
        line += f" ({', '.join(parts)})"
    if bill.unbilled_usd:
        line += f" at list prices, of which {usd(max(0, round(bill.total_usd - bill.unbilled_usd, 9)))} is billed"
    if bill.unknown:
        line += f"; {plural(bill.unknown, 'cost')} unknown"
    if bill.unsettled_usd:
        line += f"; up to {usd(bill.unsettled_usd)} more is unsettled"
    return line


def aligned(rows: Iterable[Iterable[str]]) -> Iterator[str]:
    table = [[one_line(text) for text in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for row in table:
        yield "  ".join(text.ljust(width) for text, width in zip(row, widths, strict=True)).rstrip()


def trouble(message: str) -> None:
    print(plain(message), file=sys.stderr, flush=True)


def console() -> "Console":
    """Standard output, where strings are never markup and a pipe is never wrapped."""
    from rich.console import Console

    width = None if sys.stdout.isatty() else 1_000_000
    return Console(markup=False, emoji=False, highlight=False, width=width)
