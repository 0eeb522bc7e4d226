"""The weighted average of one row's quantity over a table, with a bound on its error."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import mpmath
import numpy as np
import sympy
from sympy import Add, Expr

from marginalize.derivation import Derivation
from marginalize.derivation.arrays import read_arrays
from marginalize.model.rows import Rows
from marginalize.symbolic import special
from marginalize.symbolic.building import substitute
from marginalize.symbolic.conditions import Condition
from marginalize.symbolic.nodes.expectation import Expectation
from marginalize.symbolic.nodes.row_table import RowTable
from marginalize.symbolic.numbers import RTOL, Floats
from marginalize.symbolic.points import Point

WRITTEN_OUT = 6  # so few rows make an ordinary sum, which can be simplified and read
# Against the sum of sizes: a weight, their total and the result are rounded, and the pairwise sum is wide.
_SUMMING = 3 * 2.0**-53 + 32 * float(np.finfo(np.longdouble).eps)
_BLOCK = 2**18  # values held at once


def over_rows(term: Expr, table: RowTable) -> Expr:
    """The weighted average of `term` over the rows."""
    return Expectation(term, Rows.of(table)) if table.size > WRITTEN_OUT else written_out(term, table)


def written_out(term: Expr, table: RowTable) -> Expr:
    pairs = zip(table.shares, table.settings, strict=True)
    return Add(*(sympy.Rational(share) * substitute(term, setting) for share, setting in pairs))


def in_rows(requirements: Iterable[Condition], table: RowTable) -> list[Condition]:
    """What `over_rows` requires. For many rows the columns stay symbols, to be checked when used."""
    if table.size > WRITTEN_OUT:
        return list(requirements)
    return [requirement.substituted(setting) for requirement in requirements for setting in table.settings]


@dataclass(frozen=True)
class Average:
    """The average of `row` over a table. `name` stands for it in the whole quantity."""

    name: str
    row: Derivation
    table: RowTable

    def reference(
        self, point: Mapping[str, Any], digits: int, certify: bool, method: Any
    ) -> tuple[Any, Any, str]:
        """The average, a bound on its error (the rows' errors and the sum's rounding), and the method."""
        own = {name: value for name, value in point.items() if name in self.row.names}
        found = [
            self.row.reference({**own, **row}, digits, certify, method=method) for row in self.table.points
        ]
        with special.context(4 * digits + 64) as ctx:
            shares = [ctx.mpf(share.numerator) / share.denominator for share in self.table.shares]
            terms = [share * ctx.convert(one.value) for share, one in zip(shares, found, strict=True)]
            error = ctx.fdot(shares, [ctx.convert(one.error) for one in found])
            error += ctx.ldexp(ctx.fsum(terms, absolute=True) + error, 4 - ctx.prec)
            return in_global_context(ctx.fsum(terms)), in_global_context(error), found[0].method

    def evaluate(self, arrays: Mapping[str, Floats], size: int, rtol: float) -> tuple[Floats, Floats]:
        """The averages at `size` points, and bounds on their errors."""
        columns = {name: column.astype(np.float64) for name, column in self.table.columns.items()}
        weights = self.table.weights.astype(np.float64).astype(np.longdouble)
        shares = weights / weights.sum()
        totals, errors, step = np.empty(size), np.empty(size), max(1, _BLOCK // self.table.size)
        for start in range(0, size, step):
            block = slice(start, start + step)
            own = {name: array[block, None] for name, array in arrays.items() if name in self.row.names}
            values, bounds = bounded(self.row, {**own, **columns}, rtol)
            for name in self.table.rounded:
                # The data are decimals. This shows a step at one of them, or a loss as in x - 2020.
                column, moves = columns[name], self.table.rounded[name]
                beside = (np.where(moves, np.nextafter(column, way), column) for way in (-np.inf, np.inf))
                changes = [bounded(self.row, {**own, **columns, name: x}, rtol)[0] - values for x in beside]
                bounds = bounds + np.max(np.abs(changes), axis=0)
            totals[block] = np.sum(values * shares, axis=-1)
            errors[block] = np.sum((bounds + _SUMMING * abs(values)) * shares, axis=-1)
        return totals, errors


def broadcast(
    quantity: Derivation, at: Point | None, rtol: float
) -> tuple[dict[str, Floats], tuple[int, ...]]:
    """The checked arguments of `evaluate`: flat arrays of one length, and the shape of the result."""
    given = read_arrays(quantity, at, rtol)
    shape = np.broadcast_shapes(*(array.shape for array in given.values()))
    return {name: np.broadcast_to(array, shape).ravel() for name, array in given.items()}, shape


def in_global_context(number: Any) -> mpmath.mpf:
    return mpmath.mp.make_mpf(number._mpf_)


def bounded(quantity: Derivation, arrays: Mapping[str, Floats], rtol: float) -> tuple[Floats, Floats]:
    """The values with bounds on their errors: within `rtol` if possible, else as `evaluate` promises."""
    from marginalize.fast import Evaluator

    if rtol > RTOL:
        values = quantity.evaluate(arrays, rtol=rtol)
        return values, rtol * abs(values) + math.ulp(0)
    values = quantity.evaluate(arrays)
    evaluator = quantity.memo(("bounds", rtol), lambda: Evaluator(quantity.result, rtol=rtol))
    (again, bounds), promised = evaluator.bounded(arrays), RTOL * abs(values) + math.ulp(0)
    better = (bounds < promised) & (abs(again - values) <= 2 * promised)
    return np.where(better, again, values), np.where(better, bounds, promised)
