"""Columns of covariates and factors, as arrays for the model's symbols."""

import math
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from marginalize.data.columns import Columns, numbers
from marginalize.errors import ModelError, unknown
from marginalize.symbolic.numbers import Floats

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


def require_columns(given: Collection[str], needed: Iterable[str]) -> None:
    needed = sorted(needed)
    if missing := [name for name in needed if name not in given]:
        raise ModelError(
            f"missing the column {', '.join(missing)}; needed: {', '.join(needed)}; "
            f"given: {', '.join(given) or 'none'}"
        )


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
