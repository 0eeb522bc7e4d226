"""Rows of data as a law: the weighted distribution of some columns."""

from collections.abc import Collection, Iterator, Mapping
from fractions import Fraction
from functools import cached_property
from hashlib import blake2b
from typing import Any

import numpy as np
import sympy
from numpy.typing import NDArray
from sympy import Basic, Expr

from marginalize.errors import ModelError, unknown
from marginalize.render.laws import Empirical
from marginalize.symbolic.building import symbol
from marginalize.symbolic.conditions import Condition
from marginalize.symbolic.expressions import is_sequence, items_of, name_of
from marginalize.symbolic.numbers import model_number

Column = NDArray[Any]  # of doubles, each standing for the decimal that it prints as, or else of Fractions
Columns = Mapping[str, Column]
_EXACT_INTEGERS = 2**53


def columns_of(data: Any) -> dict[str, Any]:
    """The columns of a mapping or a DataFrame, by name, as yet unread."""
    if not hasattr(data, "items") or hasattr(data, "dtype"):
        raise ModelError(
            f"data are a DataFrame or a mapping from names to columns, not {type(data).__name__}"
        )
    pairs = [(key.name if isinstance(key, sympy.Symbol) else str(key).strip(), c) for key, c in data.items()]
    if len(columns := dict(pairs)) < len(pairs):
        names = [name for name, _ in pairs]
        raise ModelError(f"the data have two columns named {max(names, key=names.count)}")
    return columns


def pick(columns: Mapping[str, Any], column: Any) -> Any:
    """A column given by its name, or as itself."""
    if is_sequence(column):
        return column
    if (name := name_of(column)) not in columns:
        raise unknown("column", name, columns)
    return columns[name]


def read_columns(columns: Mapping[str, Any]) -> dict[str, Column]:
    """Columns of one length, at least 1. A single value stands for a constant column."""
    read = {name: _read_column(name, column) for name, column in columns.items()}
    lengths = {name: len(read[name]) for name, column in columns.items() if is_sequence(column)}
    if len(set(lengths.values())) > 1:
        listed = ", ".join(f"{name} has {length}" for name, length in lengths.items())
        raise ModelError(f"the columns must be equally long, but {listed}")
    if not (size := max(lengths.values(), default=1)):
        raise ModelError("the data have no rows")
    return {name: np.broadcast_to(column, size) for name, column in read.items()}


def _read_column(name: str, column: Any) -> Column:
    kind = getattr(getattr(column, "dtype", None), "kind", "O")
    if isinstance(column, np.ma.MaskedArray) and column.mask.any():
        raise ModelError(f"{name} has masked values: leave their rows out")
    if kind in "biuf" and np.ndim(column) == 1 and (array := np.asarray(column)).dtype.kind == kind:
        # A single-precision 0.1 is the decimal 0.1 too.
        doubles = (array.astype(str) if kind == "f" and array.itemsize < 8 else array).astype(np.float64)
        if array.itemsize <= 8 and np.all(abs(doubles) < _EXACT_INTEGERS):
            return doubles + 0.0  # no negative zero
    entries = items_of(column) if is_sequence(column) else [column]
    if all(type(entry) in (int, float, bool) and abs(entry) < _EXACT_INTEGERS for entry in entries):
        return np.array(entries, dtype=np.float64) + 0.0
    exact = []
    for row, entry in enumerate(entries, 1):
        try:
            exact.append(model_number(bool(entry) if isinstance(entry, np.bool_) else entry))
        except ModelError as error:
            advice = "drop incomplete rows, and code a factor as columns of 0 and 1"
            raise ModelError(f"{name}, row {row}: {error} ({advice})") from None
    if all(abs(x) < _EXACT_INTEGERS and model_number(float(x)) == x for x in set(exact)):
        return np.array(exact, dtype=np.float64)
    return np.array(exact, dtype=object)


def exactly(column: Column) -> list[Fraction]:
    values = column.tolist()
    exact = {value: model_number(value) for value in set(values)}
    return [exact[value] for value in values]


def distinct(columns: Columns) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """The first of each distinct row, in sorted order, and which of those each row is."""
    code = np.zeros(len(next(iter(columns.values()))), np.intp)
    first = code[:1]
    for column in columns.values():
        levels, level = np.unique(column, return_inverse=True)
        _, first, code = np.unique(code * len(levels) + level, return_index=True, return_inverse=True)
    return first, code


class Table(sympy.Atom):
    """Distinct rows, each with a positive weight. As a SymPy atom, it costs nothing to walk over."""

    columns: Columns
    weights: Column
    digest: str

    def __new__(cls, columns: Columns, weights: Column) -> "Table":
        table = super().__new__(cls)
        table.columns, table.weights = columns, weights
        content = blake2b(repr(list(columns)).encode(), digest_size=16)
        for column in (*columns.values(), weights):
            content.update(repr(column.tolist()).encode() if column.dtype == object else column.tobytes())
        table.digest = content.hexdigest()
        return table

    @classmethod
    def merged(cls, columns: Columns, weights: Column | None = None) -> "Table":
        """The table of any rows: identical ones are merged, and those of weight zero are dropped."""
        if weights is not None:
            if np.any(weights < 0) or not np.any(kept := weights > 0):
                raise ModelError("weights must not be negative, and at least one must be positive")
            columns, weights = {name: column[kept] for name, column in columns.items()}, weights[kept]
        first, code = distinct(columns)
        if weights is None:
            totals = np.bincount(code).astype(np.float64)
        elif len(first) == len(code):
            totals = weights[first]
        else:
            totals = np.zeros(len(first), dtype=object)
            np.add.at(totals, code, np.array(exactly(weights)))
        return cls({name: column[first] for name, column in columns.items()}, totals)

    def __getnewargs__(self) -> tuple[Columns, Column]:
        return self.columns, self.weights

    def __getstate__(self) -> None:
        return None

    def _hashable_content(self) -> tuple[str]:
        return (self.digest,)

    def _sympystr(self, printer: Any) -> str:
        return f"Table({self.digest})"

    @property
    def size(self) -> int:
        return len(self.weights)

    @cached_property
    def shares(self) -> list[Fraction]:
        """The weights, scaled to sum to 1."""
        weights = exactly(self.weights)
        total = sum(weights)
        return [weight / total for weight in weights]

    @cached_property
    def rounded(self) -> dict[str, NDArray[np.bool_]]:
        """Where a double may not hold a column's entry: anywhere but at the multiples of 1/8 below 2**40."""
        marks = {name: ((c * 8 % 1 != 0) | (abs(c) > 2**40)).astype(bool) for name, c in self.columns.items()}
        return {name: mark for name, mark in marks.items() if mark.any()}

    @cached_property
    def points(self) -> list[dict[str, Fraction]]:
        rows = zip(*map(exactly, self.columns.values()), strict=True)
        return [dict(zip(self.columns, row, strict=True)) for row in rows]

    @property
    def settings(self) -> list[dict[str, Expr]]:
        return [{name: sympy.Rational(value) for name, value in point.items()} for point in self.points]


def read_table(data: Any, names: Collection[str], weights: Any = None) -> Table:
    """The distinct rows of those columns that are among `names`. `weights` is a column or a column's name."""
    columns = columns_of(data)
    if not (used := {name: column for name, column in columns.items() if name in names}):
        raise ModelError(
            f"no column is named in the model: the columns are {', '.join(columns) or 'none'}, "
            f"and the names {', '.join(sorted(names)) or 'none'}"
        )
    if weights is None:
        return Table.merged(read_columns(used))
    read = read_columns({**used, "the weights": pick(columns, weights)})
    return Table.merged({name: read[name] for name in used}, read["the weights"])


class Rows(Empirical):
    """The law that picks one of a table's rows by its weight. Only `pooling` takes expectations over it."""

    @classmethod
    def of(cls, table: Table) -> "Rows":
        return cls.build(map(symbol, table.columns), table)

    @property
    def table(self) -> Table:
        return self.args[1]

    @property
    def parameters(self) -> dict[str, Basic]:
        return {"distinct": sympy.Integer(self.table.size)}

    def requirements(self) -> Iterator[Condition]:
        yield from ()
