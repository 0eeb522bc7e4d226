"""The levels of factors, and the symbols such as `arm[drug]` that stand for them."""

import math
import unicodedata
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from marginalize.errors import ModelError, unknown


def indicator(factor: str, level: str) -> str:
    """The name of the symbol that is 1 on rows of this level, and 0 on the others."""
    return f"{factor}[{level}]"


def factor_mark(factor: str) -> str:
    """The name by which a model says that it knows all of a factor's levels, so a point may give one."""
    return indicator(factor, "")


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
                    f"; pandas reads the level {lost[0]!r} as missing, unless keep_default_na=False"
                    if lost
                    else ""
                )
                raise ModelError(f"{factor} has no value in row {labels.index(label) + 1}{hint}")
            if meanings.count(_meaning(label)) != 1:
                raise unknown(f"level of {factor}", label[:60], levels)
            position[label] = meanings.index(_meaning(label))
    return np.array([position[label] for label in labels], dtype=np.intp)


def indicators_at(factor: str, value: Any, known: Collection[str]) -> dict[str, Any]:
    """A level, or an array of levels, as the values of the factor's indicators among the `known` names."""
    start = factor_mark(factor)[:-1]
    names = sorted(name for name in known if name.startswith(start) and name != factor_mark(factor))
    labels = np.asarray(value, dtype=object)
    codes = level_codes(factor, labels.ravel(), [name[len(start) : -1] for name in names])
    return {name: (codes == code).astype(int).reshape(labels.shape)[()] for code, name in enumerate(names)}
