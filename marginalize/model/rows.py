"""Rows of data as a law: the weighted distribution of some columns."""

from collections.abc import Collection, Iterator
from typing import Any

import sympy
from sympy import Basic

from marginalize.data.columns import exact_columns, named_columns, pick
from marginalize.errors import ModelError
from marginalize.render.latex.laws import Empirical
from marginalize.symbolic.building import symbol
from marginalize.symbolic.conditions import Condition
from marginalize.symbolic.nodes.row_table import RowTable


def read_table(data: Any, names: Collection[str], weights: Any = None) -> RowTable:
    """The distinct rows of those columns that are among `names`. `weights` is a column or a column's name."""
    columns = named_columns(data)
    if not (used := {name: column for name, column in columns.items() if name in names}):
        raise ModelError(
            f"no column is named in the model: the columns are {', '.join(columns) or 'none'}, "
            f"and the names {', '.join(sorted(names)) or 'none'}"
        )
    if weights is None:
        return RowTable.merged(exact_columns(used))
    read = exact_columns({**used, "the weights": pick(columns, weights)})
    return RowTable.merged({name: read[name] for name in used}, read["the weights"])


class Rows(Empirical):
    """The law that picks one of a table's rows by its weight. Only `pooling` takes expectations over it."""

    @classmethod
    def of(cls, table: RowTable) -> "Rows":
        return cls.build(map(symbol, table.columns), table)

    @property
    def table(self) -> RowTable:
        return self.args[1]

    @property
    def parameters(self) -> dict[str, Basic]:
        return {"distinct": sympy.Integer(self.table.size)}

    def requirements(self) -> Iterator[Condition]:
        yield from ()
