"""A body at every row of a table, as one more axis of its inputs."""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import cache, partial

import numpy as np
import sympy
from sympy import Expr

from marginalize.fast.arithmetic.balls import DOUBLE, WIDE, Ball, Precision, flattened, take
from marginalize.fast.arithmetic.special import Array
from marginalize.fast.expressions.statements import Exact, Statements
from marginalize.fast.expressions.tape import Tape
from marginalize.fast.formula import Formula, renamed
from marginalize.symbolic.building import names_in, substitute, symbol
from marginalize.symbolic.nodes.row_average import OverRows
from marginalize.symbolic.nodes.row_table import Column, distinct, exactly
from marginalize.symbolic.numbers import model_number
from marginalize.symbolic.thresholds import nearest_double, with_thresholds

_BLOCK = 2**16  # values held at once, unless one point has more rows
_SUMMING = 24  # units of error in a share, its product and NumPy's pairwise sum, beside two for each halving


class Rows:
    """The `columns` that the `body` of a node uses. Each comparison with a constant is a column of signs."""

    def __init__(self, node: OverRows) -> None:
        self._all, self._weights = dict(node.columns), node.table.weights
        self.body = with_thresholds(node.body, node.bound_names, self._sign_column)
        used = names_in(self.body)
        self.columns = {name: column for name, column in self._all.items() if name in used}
        self.nonnegative = {name for name, column in self.columns.items() if (column >= 0).all()}
        self._size = len(self._weights)
        self._balls = cache(lambda at: [_rounded(at, column) for column in self.columns.values()])
        self._shares = cache(lambda at: (weights := _rounded(at, self._weights)[0]) / weights.sum())

    def _sign_column(self, value: Expr, constant: Expr) -> Expr | None:
        """Rounding keeps order, so only the rows that round to the constant's double need fractions."""
        columns = {name: self._all[name] for name in sorted(names_in(value))}
        if not (double := nearest_double(constant)).is_Rational:
            return None
        tape = Tape(list(map(symbol, columns)), [renamed(value)])
        signs = np.sign(tape.values([_doubles(column) for column in columns.values()])[0] - float(double))
        if len(ties := np.flatnonzero(signs == 0)):
            first, code = distinct({name: column[ties] for name, column in columns.items()})
            rows = zip(*(exactly(column[ties[first]]) for column in columns.values()), strict=True)
            points = (dict(zip(columns, map(sympy.Rational, row), strict=True)) for row in rows)
            found = [sympy.sign(substitute(value, point) - constant) for point in points]
            if not all(sign.is_Integer for sign in found):
                return None
            signs[ties] = np.array(found, float)[code]
        self._all[name := f"`sign {len(self._all)}"] = signs
        return symbol(name)

    def average(self, formula: Formula, at: Precision, *inputs: Ball) -> Ball:
        """Errors add absolutely, so each row need only be right against the size of the whole sum."""
        base = _base(at)
        shares, summing = self._shares(base), _SUMMING + 2 * math.log2(self._size)

        def size(values: Array) -> Array:
            return (np.where(np.isfinite(values), abs(values), 0) * shares).sum(-1)[..., None]

        def total(block: list[Ball], _: int) -> Ball:
            values, errors = formula.ball(at, [*block, *self._balls(base)], size)
            errors = (errors + summing * abs(values)) * shares
            return (values * shares).sum(-1), errors.sum(-1) + self._size * at.tiny

        return self._in_blocks(total, at, inputs)

    def all_hold(self, statements: Statements, at: Precision, *inputs: Ball) -> Ball:
        """1 where the statements hold in every row, and else NaN: they may fail, or be too close to call."""

        def test(block: list[Ball], count: int) -> Ball:
            own, shape = [*block, *self._balls(_base(at))], (count, self._size)
            if at.care < WIDE.care:
                holds = np.broadcast_to(statements.clearly_hold(at, own), shape)
            else:
                exact = [*map(Exact.of, block), *map(_exact, self.columns.values())]
                flat = [Exact(np.broadcast_to(keys, shape).ravel(), read) for keys, read in exact]
                holds = statements.hold([flattened(ball, shape) for ball in own], flat, math.prod(shape))
            value = np.where(holds.reshape(shape).all(-1), 1, np.nan)
            return value, 0 * value

        return self._in_blocks(test, at, inputs)

    def _in_blocks(
        self, function: Callable[[list[Ball], int], Ball], at: Precision, inputs: Sequence[Ball]
    ) -> Ball:
        shape = np.broadcast_shapes(*(value.shape for value, _ in inputs))
        flat, step = [flattened(ball, shape) for ball in inputs], max(1, _BLOCK // self._size)
        values, errors = np.empty((2, math.prod(shape)), at.dtype)
        for start in range(0, len(values), step):
            part = slice(start, start + step)
            values[part], errors[part] = function(take(flat, (part, None)), len(values[part]))
        return values.reshape(shape)[()], errors.reshape(shape)[()]


def _base(at: Precision) -> Precision:
    return WIDE if at.care == WIDE.care else DOUBLE


def _doubles(column: Column) -> Array:
    return np.array(list(map(_double, column))) if column.dtype == object else column


def _double(number: Fraction) -> float:
    try:
        return float(number)
    except OverflowError:
        return math.inf if number > 0 else -math.inf


def _rounded(at: Precision, column: Column) -> Ball:
    """A double is the decimal that it prints as. Those are the same for multiples of 1/8 below 2**40."""
    doubles = _doubles(column)
    inexact = ((column * 8 % 1 != 0) | (abs(column) > 2**40)).astype(bool)
    values = doubles.astype(at.dtype)
    if not inexact.any():
        return values, None
    if at.unit < DOUBLE.unit:
        rest = np.flatnonzero(inexact & np.isfinite(doubles))
        pairs = zip(exactly(column[rest]), doubles[rest].tolist(), strict=True)
        values[rest] += np.array([float(number - Fraction(double)) for number, double in pairs])
    return values, (1.01 * abs(values) + DOUBLE.tiny * (DOUBLE.unit / at.unit)) * inexact


def _exact(column: Column) -> Exact:
    if column.dtype != object:
        return Exact(column, model_number)
    levels, code = np.unique(column, return_inverse=True)
    return Exact(code.astype(float), partial(_level, levels))


def _level(levels: Column, key: float) -> Fraction:
    return Fraction(levels[int(key)])
