"""Reading the vectors, matrices and probabilities that parametrise laws."""

from typing import Any

import numpy as np
import sympy
from sympy import Rational, Tuple

from marginalize.errors import ModelError
from marginalize.symbolic.conditions import is_positive_semidefinite, peel_squares
from marginalize.symbolic.expressions import is_sequence, items_of, to_expr

# How far a few operations on doubles can move a number: input that is off by less was meant to be exact.
ROUNDING = Rational(1, 10**14)
MAX_ENTRIES = 5000  # points or components, each a term of the result


def read_list(value: Any, what: str) -> list[Any]:
    items = items_of(value) if is_sequence(value) else []
    if not 1 <= len(items) <= MAX_ENTRIES:
        raise ModelError(f"{what} must be a list with from 1 to {MAX_ENTRIES:,} entries")
    return items


def read_vector(value: Any, size: int, what: str) -> Tuple:
    """One entry for each effect; a single value serves for all."""
    entries = items_of(value) if is_sequence(value) else [value] * size
    if len(entries) != size:
        raise ModelError(f"{what} has {len(entries)} entries for {size} effect{'s' * (size > 1)}")
    return Tuple(*map(to_expr, entries))


def is_matrix(value: Any) -> bool:
    return is_sequence(value) and any(map(is_sequence, items_of(value)))


def read_symmetric(value: Any, size: int, what: str) -> Tuple:
    """A symmetric matrix. One computed in floats is cleared of their rounding, so a singular one stays so."""
    raw = [
        items_of(row) if is_sequence(row) else [row]
        for row in (items_of(value) if is_sequence(value) else [value])
    ]
    if len(raw) != size or any(len(row) != size for row in raw):
        raise ModelError(f"{what} must be a {size} by {size} matrix, a row and a column for each effect")
    rows = [[to_expr(entry) for entry in row] for row in raw]
    rounded = any(isinstance(entry, float | np.floating) for row in raw for entry in row)
    rounded &= all(entry.is_Rational for row in rows for entry in row)

    def negligible(amount: Any, i: int, j: int) -> bool:
        return rounded and bool(amount**2 <= ROUNDING**2 * rows[i][i] * rows[j][j])

    for i in range(size):
        for j in range(i):
            gap = rows[i][j] - rows[j][i]
            if gap != 0 and sympy.expand(gap) != 0 and not negligible(gap, i, j):
                raise ModelError(
                    f"{what} is not symmetric: row {i + 1}, column {j + 1} is {raw[i][j]}, "
                    f"but row {j + 1}, column {i + 1} is {raw[j][i]}"
                )
            rows[i][j] = rows[j][i]
    if rounded and not is_positive_semidefinite(rows):
        rest = peel_squares(rows, ROUNDING)
        if all(negligible(rest[i][j], i, j) for i in range(size) for j in range(size)):
            rows = [[rows[i][j] - rest[i][j] for j in range(size)] for i in range(size)]
    return Tuple(*(Tuple(*row) for row in rows))


def read_correlation(value: Any, size: int) -> Tuple:
    """A correlation matrix, from itself or from the one correlation of every pair."""
    if not is_sequence(value):
        r = to_expr(value)
        return Tuple(*(Tuple(*(1 if i == j else r for j in range(size))) for i in range(size)))
    rows = [list(row) for row in read_symmetric(value, size, "corr")]
    for i, row in enumerate(rows):
        if not (row[i].is_Rational and abs(row[i] - 1) <= ROUNDING):
            raise ModelError(f"corr must have ones on its diagonal, but row {i + 1} has {row[i]}")
        # Rounding is removed upwards, which keeps a singular matrix positive semidefinite.
        row[i] = max(row[i], sympy.S.One)
    return Tuple(*(Tuple(*row) for row in rows))


def read_probabilities(value: Any, what: str) -> Tuple:
    """Probabilities; numbers that miss a total of 1 by rounding alone, like thirds, are rescaled."""
    entries = [to_expr(entry) for entry in read_list(value, what)]
    total = sympy.Add(*entries)
    if total.is_Rational and abs(total - 1) <= ROUNDING:
        entries = [entry / total for entry in entries]
    return Tuple(*entries)
