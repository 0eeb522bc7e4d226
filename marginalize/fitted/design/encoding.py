"""Columns of covariates and factors, as arrays for the model's symbols."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from marginalize.data.columns import Columns, equally_long, named_columns, numbers
from marginalize.errors import ModelError
from marginalize.model.files.typed_ranges import limit
from marginalize.symbolic.levels import indicator, level_codes
from marginalize.symbolic.numbers import Floats

Levels = Mapping[str, Sequence[str]]


class MissingColumn(ModelError):
    """The rows lack a column that is needed."""


def as_typed(value: Any) -> str:
    """A covariate's value for a label: 12, not 12.0."""
    if not isinstance(value, float):
        return str(value)
    return f"{value:.0f}" if value.is_integer() and abs(value) <= 2**53 else f"{value:.15g}"


def factor_of(levels: Levels) -> dict[str, str]:
    """The factor behind each indicator symbol."""
    return {indicator(factor, level): factor for factor, own in levels.items() for level in own}


def require_columns(given: Collection[str], needed: Iterable[str]) -> None:
    needed = sorted(needed)
    if missing := [name for name in needed if name not in given]:
        raise MissingColumn(
            f"missing the column {', '.join(missing)}; needed: {', '.join(needed)}; "
            f"given: {', '.join(given) or 'none'}"
        )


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


def grid(axes: Mapping[str, Any]) -> dict[str, NDArray[Any]]:
    """Every combination of the values, as columns for `predict`, with the last name changing fastest.

    `axes` maps each covariate to a value or a list of values. In plain rows, lists are paired instead.

    >>> import marginalize as mg
    >>> mg.grid({"time": [0, 12], "arm": ["placebo", "drug"]})["time"].tolist()
    [0, 0, 12, 12]
    """
    values = {name: equally_long({name: axis})[name] for name, axis in named_columns(axes).items()}
    limit(math.prod(sizes := [len(axis) for axis in values.values()]))
    places = np.indices(sizes).reshape(len(sizes), math.prod(sizes))
    return {name: axis[place] for (name, axis), place in zip(values.items(), places, strict=True)}


def distinct_values(name: str, column: NDArray[Any], levels: Levels) -> tuple[NDArray[Any], NDArray[np.intp]]:
    """A column's values in their order, which for a factor is that of its levels, and each row's position."""
    if name in levels:
        return np.array(levels[name], dtype=object), level_codes(name, column, levels[name])
    labels = np.array([str(value).strip() for value in column.tolist()])
    if (missing := np.isin(labels, ["", "None", "nan", "<NA>", "NaT"])).any():
        raise ModelError(f"{name} has no value in row {np.argmax(missing) + 1}")
    _, first, codes = np.unique(labels, return_index=True, return_inverse=True)
    try:
        order = np.argsort(labels[first].astype(float), kind="stable")
    except ValueError:
        order = np.arange(len(first))
    return column[first[order]], np.argsort(order)[codes]
