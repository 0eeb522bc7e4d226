"""Contrasts among the rows of a table: their weights and their labels."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from marginalize.data.columns import Columns
from marginalize.errors import ModelError
from marginalize.fitted.design.encoding import as_typed
from marginalize.fitted.quantities.estimands import Indices
from marginalize.fitted.tables.options import choice
from marginalize.symbolic.numbers import Floats

SCHEMES = {
    "pairwise": "each row against each earlier one",
    "reference": "each row against the first",
    "sequential": "each row against the one before",
}
MAX_CONTRASTS = 100_000


@dataclass(frozen=True)
class Weights:
    """Contrast i gives row index[i, k] the weight values[i, k]."""

    index: Indices
    values: Floats

    @classmethod
    def of_pairs(cls, first: Indices, second: Indices) -> "Weights":
        return cls(np.column_stack([first, second]), np.tile([1.0, -1.0], (len(first), 1)))

    def of(self, inner: "Weights") -> "Weights":
        """These contrasts of the `inner` contrasts."""
        values = self.values[:, :, None] * inner.values[self.index]
        return Weights(inner.index[self.index].reshape(len(values), -1), values.reshape(len(values), -1))

    def repeated(self, times: int, size: int) -> "Weights":
        """The same contrasts within each of several blocks of `size` rows."""
        return Weights(
            np.vstack([self.index + k * size for k in range(times)]), np.tile(self.values, (times, 1))
        )

    @property
    def are_balanced(self) -> Any:
        """Whether each contrast's weights add up to zero."""
        return np.abs(self.values.sum(axis=1)) <= 1e-15 * np.abs(self.values).sum(axis=1)


def read_contrasts(given: Any, size: int) -> tuple[Weights, list[str] | None]:
    """The contrasts among `size` rows, and their labels if a mapping gives them."""
    if isinstance(given, str):
        scheme = choice("contrasts", given, SCHEMES)
        if size < 2:
            raise ModelError("contrasts need at least two rows to compare")
        if scheme == "pairwise" and size * (size - 1) // 2 > MAX_CONTRASTS:
            raise ModelError(f"{size:,} rows make more than {MAX_CONTRASTS:,} pairs")
        later = np.arange(1, size)
        earlier, later = (
            np.triu_indices(size, 1)
            if scheme == "pairwise"
            else ((later - 1) * (scheme != "reference"), later)
        )
        return Weights.of_pairs(later, earlier), None
    labels = list(map(str, given)) if isinstance(given, Mapping) else None
    try:
        matrix = np.atleast_2d(np.array(list(given.values()) if labels is not None else given, dtype=float))
    except (TypeError, ValueError, OverflowError):
        matrix = np.empty(0)
    if matrix.ndim != 2 or matrix.shape[1] != size or not matrix.size or not np.isfinite(matrix).all():
        raise ModelError(
            f"contrasts is {', '.join(map(repr, SCHEMES))}, or rows of weights, each with a number for each "
            f"of the table's {size:,} rows"
        )
    if not matrix.any(axis=1).all():
        raise ModelError("a contrast needs a weight that is not zero")
    index = np.argsort(matrix == 0, axis=1, kind="stable")[:, : (matrix != 0).sum(axis=1).max()]
    values = np.take_along_axis(matrix, index, axis=1)
    # A short contrast is padded with a row of its own, which is sure to be needed anyway.
    return Weights(np.where(values != 0, index, index[:, :1]), values), labels


def labelled(weights: Weights, names: list[str] | None, shown: Columns, size: int, multiply: bool) -> Columns:
    """The columns that all rows share, and the column `contrast`, which names rows by the other columns."""
    cells = {name: list(map(as_typed, column.tolist())) for name, column in shown.items()}
    varying = [name for name, own in cells.items() if len(set(own)) > 1]
    rows = [
        ", ".join(_named(name, shown[name][row], cells[name][row]) for name in varying) for row in range(size)
    ]
    if len(set(rows)) < size or not varying:
        rows = [f"row {row + 1}" for row in range(size)]
    elif len(varying) > 1 or any(mark in row for row in rows for mark in ("-", "+", "/", "*")):
        rows = [f"({row})" for row in rows]
    terms = zip(weights.index.tolist(), weights.values.tolist(), strict=True)
    labels = names or [_label([rows[row] for row in index], values, multiply) for index, values in terms]
    common = {
        name: np.repeat(column[:1], len(labels)) for name, column in shown.items() if name not in varying
    }
    return {
        **{name + " (given)" * (name == "contrast"): own for name, own in common.items()},
        "contrast": np.array(labels, dtype=object),
    }


def _named(name: str, value: Any, text: str) -> str:
    """A level speaks for itself; a number does not."""
    return text if isinstance(value, str) and text[:1].isalpha() else f"{name}={text}"


def _label(rows: list[str], weights: list[float], multiply: bool) -> str:
    text = ""
    for row, weight in zip(rows, weights, strict=True):
        if weight:
            size = f"{abs(weight):.4g}"
            term = row if size == "1" else f"{row}^{size}" if multiply else f"{size} {row}"
            text += f" {('*/' if multiply else '+-')[weight < 0]} {term}"
    return text[3:] if text[1] in "+*" else "1" * multiply + text if multiply else "-" + text[3:]
