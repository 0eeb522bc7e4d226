"""The one reader of columns, from a DataFrame, a mapping or a file."""

import os
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import sympy
from numpy.typing import NDArray

from marginalize.data.reading import read_rows
from marginalize.errors import ModelError, unknown
from marginalize.symbolic.expressions import is_sequence, items_of, name_of
from marginalize.symbolic.numbers import Floats, model_number

Columns = dict[str, NDArray[Any]]
_EXACT_INTEGERS = 2**53


def named_columns(data: Any, numeric: Collection[str] = (), factors: Collection[str] = ()) -> dict[str, Any]:
    """The columns by name, as yet unread. In a file, those in `numeric` are numbers, and the rest text."""
    if isinstance(data, str | os.PathLike):
        return _file_columns(data, numeric, factors)
    if not hasattr(data, "items"):
        import narwhals

        frame = narwhals.from_native(data, eager_only=True, pass_through=True)
        if isinstance(frame, narwhals.DataFrame):
            data = {name: frame[name].to_numpy() for name in frame.columns}
    if not hasattr(data, "items") or hasattr(data, "dtype"):
        raise ModelError(
            f"rows are a DataFrame, a mapping like {{'x': [0, 1]}} or a path, not {type(data).__name__}"
        )
    columns = {}
    for key, column in data.items():
        if (name := key.name if isinstance(key, sympy.Symbol) else str(key).strip()) in columns:
            raise ModelError(f"the data have two columns named {name}")
        columns[name] = column
    return columns


def _file_columns(path: Any, numeric: Collection[str], factors: Collection[str]) -> Columns:
    wanted = [*numeric, *factors]
    rows = read_rows(path, expected=wanted)
    spelling = {name.casefold(): name for name in wanted if name not in rows.header}
    columns: Columns = {}
    for title in rows.header:
        name = title if title in wanted else spelling.get(title.casefold(), title)
        if name in numeric:
            columns[name] = np.array(rows.numbers(name), dtype=float)
        else:
            columns[name] = np.array(rows.text(name), dtype=object)
    return columns


def pick(columns: Mapping[str, Any], column: Any) -> Any:
    """A column given by its name, or as itself."""
    if is_sequence(column):
        return column
    if (name := name_of(column)) not in columns:
        raise unknown("column", name, columns)
    return columns[name]


def equally_long(columns: Mapping[str, Any], *, broadcast: bool = False) -> Columns:
    """The columns as arrays of one length. A single value stands for a constant column.

    Points to predict at `broadcast` as in `evaluate`, so there a list of one value does too. Data do not.
    """
    arrays = {name: _array(name, column) for name, column in columns.items()}
    lengths = {name: len(array) for name, array in arrays.items() if array.ndim}
    sizes = set(lengths.values()) - ({1} if broadcast else set())
    if len(sizes) > 1:
        listed = ", ".join(f"{name} has {length}" for name, length in lengths.items())
        raise ModelError(f"the columns must be equally long, but {listed}")
    return {name: np.broadcast_to(array, max(sizes, default=1)) for name, array in arrays.items()}


def _array(name: str, column: Any) -> NDArray[Any]:
    if isinstance(column, np.ma.MaskedArray) and column.mask.any():
        column = np.where(column.mask, np.array(None), column.data)
    if is_sequence(column) and not hasattr(column, "dtype"):
        column = items_of(column)
        # NumPy would give mixed entries one type, which can round an integer or widen a float32.
        if len(set(map(type, column))) > 1:
            return np.fromiter(column, dtype=object)
    try:
        if (array := np.asarray(column)).ndim <= 1:
            return array
    except ValueError:
        pass
    raise ModelError(f"{name} must be one value or a list of values")


def columns_of(
    data: Any, numeric: Collection[str] = (), factors: Collection[str] = (), *, broadcast: bool = False
) -> Columns:
    """A whole table as columns of one length. None has no columns."""
    return {} if data is None else equally_long(named_columns(data, numeric, factors), broadcast=broadcast)


def size_of(columns: Mapping[str, NDArray[Any]]) -> int:
    """The number of rows. With no column there is one row, as for a model without covariates."""
    return len(next(iter(columns.values()))) if columns else 1


def exact_numbers(name: str, column: NDArray[Any]) -> NDArray[Any]:
    """Doubles, each standing for the decimal that it prints as, or Fractions where doubles cannot."""
    if column.dtype.kind in "cmM":
        raise ModelError(f"{name} must hold real numbers, not {column.dtype}")
    if column.dtype.kind in "biuf" and column.itemsize <= 8:
        # A single-precision 0.1 is the decimal 0.1 too.
        is_short = column.dtype.kind == "f" and column.itemsize < 8
        doubles = (column.astype(str) if is_short else column).astype(np.float64)
        if np.all(abs(doubles) < _EXACT_INTEGERS):
            return doubles + 0.0  # no negative zero
    exact = []
    for row, entry in enumerate(column, 1):
        try:
            exact.append(model_number(bool(entry) if isinstance(entry, np.bool_) else entry))
        except ModelError:
            raise ModelError(
                f"{name} must be a finite number, but row {row} has {str(entry)[:40]!r}: "
                "drop incomplete rows, and code a factor as columns of 0 and 1"
            ) from None
    if all(abs(x) < _EXACT_INTEGERS and model_number(float(x)) == x for x in set(exact)):
        return np.array(exact, dtype=np.float64)
    return np.array(exact, dtype=object)


def numbers(name: str, column: NDArray[Any]) -> Floats:
    """A column as the doubles nearest to its `exact_numbers`."""
    try:
        return exact_numbers(name, column).astype(np.float64, copy=False)
    except OverflowError:
        raise ModelError(f"{name} has a value beyond the range of doubles") from None


def exact_columns(columns: Mapping[str, Any]) -> Columns:
    """Columns of data as `exact_numbers`, with at least one row."""
    if not size_of(arrays := equally_long(columns)):
        raise ModelError("the data have no rows")
    return {name: exact_numbers(name, array) for name, array in arrays.items()}
