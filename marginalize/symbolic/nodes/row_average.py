"""The nodes that range over a table's rows: an average, and a statement that holds in each."""

from collections.abc import Iterator
from fractions import Fraction
from typing import Any

import sympy
from sympy import Add, Basic, Expr, S, Symbol, Tuple
from sympy.logic.boolalg import Boolean

from marginalize.symbolic.building import names_in, substitute, symbol
from marginalize.symbolic.kinks import differentiate
from marginalize.symbolic.nodes.binding import Binding, Node
from marginalize.symbolic.nodes.row_table import Column, RowTable


class OverRows(Binding):
    """Its args are the body, a `RowTable`, and the Tuple of the symbols that stand for its columns."""

    def __new__(cls, body: Basic, table: RowTable, columns: Tuple | None = None) -> Any:
        columns = Tuple(*map(symbol, table.columns)) if columns is None else columns
        body = sympy.sympify(body, strict=True)
        if names_in(body).isdisjoint(column.name for column in columns):
            return body
        return super().__new__(cls, body, table, columns)

    @property
    def table(self) -> RowTable:
        return self.args[1]

    @property
    def bound_symbols(self) -> tuple[Symbol, ...]:
        return self.args[2].args

    @property
    def columns(self) -> dict[str, Column]:
        """The table's columns, by the names that the body knows them by."""
        return {s.name: c for s, c in zip(self.bound_symbols, self.table.columns.values(), strict=True)}

    def points(self) -> Iterator[dict[str, Fraction]]:
        """The exact values in each row."""
        names = [column.name for column in self.bound_symbols]
        return (dict(zip(names, row.values(), strict=True)) for row in self.table.points)

    def in_each_row(self) -> Iterator[Any]:
        for point in self.points():
            yield substitute(self.body, {name: sympy.Rational(value) for name, value in point.items()})


class RowAverage(OverRows, Node):
    """The sum over the rows of `body` times the row's share of the weight."""

    def written_out(self) -> Expr:
        terms = zip(self.table.shares, self.in_each_row(), strict=True)
        return Add(*(sympy.Rational(share) * term for share, term in terms))

    def over(self, part: Basic) -> Any:
        """The average of another expression in the columns, or a statement for every row."""
        return (RowAverage if isinstance(part, Expr) else EveryRow)(part, *self.args[1:])

    def _eval_derivative(self, by: Symbol) -> Expr:
        return self.with_body(differentiate(self.body, by)) if by in self.free_symbols else S.Zero

    def _sympystr(self, printer: Any) -> str:
        return f"mean_rows[{printer._print(self.body)} | {printer._print(self.table)}]"

    def _latex(self, printer: Any) -> str:
        return rf"\operatorname{{mean}}_{{\mathrm{{rows}}}}\left[{printer._print(self.body)}\right]"


class EveryRow(OverRows, Boolean):
    """The statement that `body` holds in each row."""

    def written_out(self) -> Boolean:
        return sympy.And(*self.in_each_row())

    def _sympystr(self, printer: Any) -> str:
        return f"{printer._print(self.body)} in every row"
