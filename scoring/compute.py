"""Arrow's compute functions."""

from typing import Any

import pyarrow as pa
import pyarrow.compute

pc: Any = pyarrow.compute  # they are made on import, so a type checker knows none of them


def equal_to(table: pa.Table, column: str, text: str) -> pa.Table:
    return table.filter(pc.field(column) == text)
