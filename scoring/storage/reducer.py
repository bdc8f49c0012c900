"""From scores to the n, mean, min and max of each metric in each cell."""

import pyarrow as pa

from ..tables import schema
from .catalog import Catalog


def cell_table(scores: pa.Table, catalog: Catalog) -> pa.Table:
    """One row per metric of a cell, in the matrix's order. A metric that no trial has gets no row."""
    figures = scores.group_by(["cell_id", "metric"], use_threads=False).aggregate(
        [("value", figure) for figure in ("count", "mean", "min", "max")]
    )
    figures = figures.rename_columns({"value_count": "n", "value_mean": "mean", "value_min": "min", "value_max": "max"})
    target = schema("cells", catalog.axes)
    names = pa.Table.from_pylist(
        [{"cell_id": cell_id, "task": cell["task"], **cell["labels"]} for cell_id, cell in catalog.current.items()],
        pa.schema(list(target)[: 2 + len(catalog.axes)]),
    )
    names = names.append_column("#", pa.array(range(len(names)), pa.int64()))
    joined = names.join(figures, "cell_id", join_type="inner", use_threads=False)
    return joined.sort_by([("#", "ascending"), ("metric", "ascending")]).select(target.names).cast(target)
