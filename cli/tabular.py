"""Rows on stdout, for another program."""

import csv
import sys
from collections.abc import Iterable

from ..scoring.exporting import csv_text
from .text import one_line


def print_csv(rows: Iterable[Iterable[object]], is_quoted: bool) -> None:
    writer = csv.writer(
        sys.stdout, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC if is_quoted else csv.QUOTE_MINIMAL
    )
    writer.writerows((csv_text(one_line(value)) if isinstance(value, str) else value for value in row) for row in rows)
