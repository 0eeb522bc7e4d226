"""Weighted rows of covariates, and averages over them."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Any

from sympy import Expr

from marginalize.data.columns import exact_columns, named_columns, pick
from marginalize.errors import ModelError
from marginalize.symbolic.conditions import Condition
from marginalize.symbolic.nodes.row_average import EveryRow, RowAverage
from marginalize.symbolic.nodes.row_table import RowTable

WRITTEN_OUT = 6  # so few rows make an ordinary sum, which can be simplified and read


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


def over_rows(term: Expr, table: RowTable) -> Expr:
    """The weighted average of `term` over the rows."""
    average = RowAverage(term, table)
    return average.written_out() if table.size <= WRITTEN_OUT and average != term else average


def in_rows(requirements: Iterable[Condition], table: RowTable) -> list[Condition]:
    """The requirements in every row."""
    if table.size <= WRITTEN_OUT:
        return [own.substituted(setting) for own in requirements for setting in table.settings]
    return [replace(own, holds=EveryRow(own.holds, table)) for own in requirements]
