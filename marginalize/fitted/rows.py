"""Rows of covariates, from a DataFrame, a mapping or a file, as arrays for the model's symbols."""

import math
import os
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from marginalize.errors import ModelError, unknown
from marginalize.files import read_rows
from marginalize.symbolic.expressions import name_of

Floats = NDArray[np.float64]
Columns = dict[str, NDArray[Any]]
Levels = Mapping[str, Sequence[str]]


def indicator(factor: str, level: str) -> str:
    """The name of the symbol that is 1 on rows of this level, and 0 on the others."""
    return f"{factor}[{level}]"


def as_typed(value: Any) -> str:
    """A covariate's value for a label: 12, not 12.0."""
    return f"{value:.15g}" if isinstance(value, float) else str(value)


def factor_of(levels: Levels) -> dict[str, str]:
    """The factor behind each indicator symbol."""
    return {indicator(factor, level): factor for factor, own in levels.items() for level in own}


def columns_of(data: Any, numeric: Collection[str] = (), factors: Collection[str] = ()) -> Columns:
    """A table as columns of one length. In a mapping, a single value is repeated on every row.

    In a file, the columns named in `numeric` are numbers, and all others are text.
    """
    if data is None:
        return {}
    if isinstance(data, str | os.PathLike):
        return _file_columns(data, numeric, factors)
    if not hasattr(data, "items"):
        raise ModelError(
            f"rows are a DataFrame, a mapping like {{'x': [0, 1]}} or a path, not {type(data).__name__}"
        )
    columns: Columns = {}
    for key, values in data.items():
        name = name_of(key) if hasattr(key, "is_Symbol") else str(key)
        if name in columns:
            raise ModelError(f"two columns are named {name!r}")
        if isinstance(values, np.ma.MaskedArray) and values.mask.any():
            values = np.where(values.mask, np.array(None), values.data)
        try:
            columns[name] = np.asarray(values)
        except ValueError:
            raise ModelError(f"{name} must be one value or a list of values") from None
        if columns[name].ndim > 1:
            raise ModelError(f"{name} must be one value or a list of values")
    lengths = {name: len(column) for name, column in columns.items() if column.ndim}
    if len(set(lengths.values()) - {1}) > 1:
        raise ModelError(
            f"the columns differ in length: {', '.join(f'{k} has {n}' for k, n in lengths.items())}"
        )
    size = next((length for length in lengths.values() if length != 1), 1)
    return {name: np.broadcast_to(column, (size,)) for name, column in columns.items()}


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


def size_of(columns: Columns) -> int:
    """The number of rows. With no column there is one row, as for a model without covariates."""
    return len(next(iter(columns.values()))) if columns else 1


def require_columns(given: Collection[str], needed: Iterable[str]) -> None:
    needed = sorted(needed)
    if missing := [name for name in needed if name not in given]:
        raise ModelError(
            f"missing the column {', '.join(missing)}; needed: {', '.join(needed)}; "
            f"given: {', '.join(given) or 'none'}"
        )


def numbers(name: str, column: NDArray[Any]) -> Floats:
    """A column as finite doubles."""
    if column.dtype.kind in "cmM":
        raise ModelError(f"{name} must hold real numbers, not {column.dtype}")
    try:
        values = column.astype(np.float64)
    except (TypeError, ValueError, OverflowError):
        values = np.array([_number(value) for value in column])
    if not np.isfinite(values).all():
        row = int(np.argmin(np.isfinite(values)))
        raise ModelError(f"{name} must be a finite number, but row {row + 1} has {str(column[row])[:40]!r}")
    return values


def _number(value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan


def _meaning(label: str) -> str | float:
    """What is left of a label once a reader has made 1.0 of 1, or True of TRUE."""
    label = unicodedata.normalize("NFC", label.strip())
    if label.lower() in ("true", "false"):
        return label.lower()
    return label if math.isnan(number := _number(label)) else number


def level_codes(factor: str, column: NDArray[Any], levels: Sequence[str]) -> NDArray[np.intp]:
    """The position of each row's value among the levels."""
    meanings = [_meaning(level) for level in levels]
    position = {level: code for code, level in enumerate(levels)}
    labels = list(map(str, column.tolist()))
    for label in dict.fromkeys(labels):
        if label not in position:
            if label in ("None", "nan", "<NA>"):
                lost = [level for level in levels if level in ("None", "NA", "N/A", "n/a", "null", "NULL")]
                hint = (
                    f"; pandas reads the level {lost[0]!r} so, unless keep_default_na=False" if lost else ""
                )
                raise ModelError(f"{factor} has no value in row {labels.index(label) + 1}{hint}")
            if meanings.count(_meaning(label)) != 1:
                raise unknown(f"level of {factor}", label[:60], levels)
            position[label] = meanings.index(_meaning(label))
    return np.array([position[label] for label in labels], dtype=np.intp)


def encode(columns: Columns, names: Iterable[str], levels: Levels) -> dict[str, Floats]:
    """The values of the symbols `names`: each is a numeric column, or the indicator of a factor's level."""
    factors = factor_of(levels)
    source = {name: factors.get(name, name) for name in names}
    require_columns(columns, set(source.values()))
    values = {name: numbers(name, columns[name]) for name in source if name not in factors}
    for factor in sorted({factors[name] for name in source if name in factors}):
        codes = level_codes(factor, columns[factor], levels[factor])
        for code, level in enumerate(levels[factor]):
            if (name := indicator(factor, level)) in source:
                values[name] = (codes == code).astype(np.float64)
    return values
