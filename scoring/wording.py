"""Numbers and lists in words, for the terminal and the report alike."""

from collections.abc import Container, Iterable


def usd(amount: float | None, unknown: str = "?") -> str:
    """Dollars, with enough places that only nothing reads as zero."""
    if amount is None:
        return unknown
    return "<$0.0001" if 0 < amount < 0.0001 else f"${amount:,.{4 if 0 < amount < 0.1 else 2}f}"


def plural(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def said_once(lines: Iterable[str], tasks: Container[str]) -> list[str]:
    """Without repeats, and with those that start `TASK: ` and differ only in the task as one."""
    groups: dict[str, dict[str, None]] = {}
    for line in lines:
        task, _, rest = line.partition(": ")
        groups.setdefault(rest if task in tasks else line, {}).update({task: None} if task in tasks else {})
    return [
        f"{', '.join(list(names)[:3])}{f' and {len(names) - 3:,} more' * (len(names) > 3)}: {text}" if names else text
        for text, names in groups.items()
    ]
