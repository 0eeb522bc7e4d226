"""A body at every row of a table, as one more axis of its inputs."""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import cache, partial

import numpy as np
import sympy
from sympy import Expr

from marginalize.fast.arithmetic.balls import (
    COMPLETE,
    DOUBLE,
    EXTENDED,
    Ball,
    Precision,
    common_shape,
    flattened,
    take,
)
from marginalize.fast.arithmetic.extended import Array, Extended, double, size
from marginalize.fast.arithmetic.intervals import Interval, Roughness
from marginalize.fast.expressions.statements import Exact, Statements
from marginalize.fast.expressions.tape import Tape
from marginalize.fast.formula import Formula, renamed
from marginalize.symbolic.building import names_in, substitute, symbol
from marginalize.symbolic.nodes.row_average import OverRows
from marginalize.symbolic.nodes.row_table import Column, distinct, exactly
from marginalize.symbolic.numbers import model_number
from marginalize.symbolic.thresholds import nearest_double, with_thresholds

_OUTWARD = 2.0**-40  # covers the rounding of a sum of bounds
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

        def mean_size(values: Array) -> Array:
            return (np.where(np.isfinite(values), abs(values), 0) @ double(shares))[..., None]

        def total(block: list[Ball], _: int) -> Ball:
            values, errors = formula.ball(at, [*block, *self._balls(base)], mean_size)
            errors = (errors + summing * size(values)) @ double(shares)
            return (values * shares).sum(-1), errors + self._size * at.tiny

        return self._in_blocks(total, at, inputs)

    def interval(self, formula: Formula, outer: Roughness, *inputs: Interval) -> Interval:
        """For an average inside an integrand. A cell is rough if it is so for any row."""

        def of_rows(ranges: list[Interval]) -> list[Array]:
            low, high = formula.intervals(found := Roughness(closed=outer.closed), ranges)
            return [low, high, found.rough, found.undefined]

        low, high, rough, undefined = self._over_boxes(of_rows, 4, inputs, lambda x, _: (x, x))
        outer.mark(rough > 0)
        outer.undefined = outer.undefined | (undefined > 0)
        return low, high

    def bounds(self, formula: Formula, _: Roughness, *inputs: Interval) -> Interval:
        def of_rows(ranges: list[Interval]) -> list[Array]:
            low, high = formula.bounds(ranges)
            return [low - _OUTWARD * abs(low), high + _OUTWARD * abs(high)]

        def column(x: Array, error: Array) -> Interval:
            return (x, x) if error is None else (x - 2 * DOUBLE.unit * error, x + 2 * DOUBLE.unit * error)

        low, high = self._over_boxes(of_rows, 2, inputs, column)
        return low, high

    def _over_boxes(
        self,
        of_rows: Callable[[list[Interval]], list[Array]],
        count: int,
        inputs: Sequence[Interval],
        column: Callable[[Array, Array], Interval],
    ) -> list[Array]:
        """The averages over the rows of `count` arrays."""
        shape = np.broadcast_shapes(*(np.shape(end) for ends in inputs for end in ends))
        flat = [[np.broadcast_to(end, shape).reshape(-1, 1) for end in ends] for ends in inputs]
        means, step = np.empty((count, math.prod(shape))), max(1, _BLOCK // self._size)
        columns = [column(*ball) for ball in self._balls(DOUBLE)]
        for start in range(0, means.shape[1], step):
            part = slice(start, start + step)
            for mean, own in zip(
                means, of_rows([*((a[part], b[part]) for a, b in flat), *columns]), strict=True
            ):
                mean[part] = (own * self._shares(DOUBLE)).sum(-1)
        return [mean.reshape(shape)[()] for mean in means]

    def all_hold(self, statements: Statements, at: Precision, *inputs: Ball) -> Ball:
        """1 where the statements hold in every row, and else NaN: they may fail, or be too close to call."""

        def test(block: list[Ball], count: int) -> Ball:
            own, shape = [*block, *self._balls(_base(at))], (count, self._size)
            if not at.extended:
                holds = np.broadcast_to(statements.clearly_hold(COMPLETE, own), shape)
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
        shape = common_shape(inputs)
        flat, step = [flattened(ball, shape) for ball in inputs], max(1, _BLOCK // self._size)
        values, errors = at.full(math.prod(shape), np.nan), np.empty(math.prod(shape))
        for start in range(0, len(values), step):
            part = slice(start, start + step)
            values[part], errors[part] = function(take(flat, (part, None)), len(errors[part]))
        return values.reshape(shape)[()], errors.reshape(shape)[()]


def _base(at: Precision) -> Precision:
    return EXTENDED if at.extended else DOUBLE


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
    tails = np.zeros(len(column))
    if at.extended:
        rest = np.flatnonzero(inexact & np.isfinite(doubles))
        pairs = zip(exactly(column[rest]), doubles[rest].tolist(), strict=True)
        tails[rest] = [float(number - Fraction(head)) for number, head in pairs]
    values = Extended(doubles, tails) if at.extended else doubles
    return values, (abs(doubles) + at.tiny) * inexact if inexact.any() else None


def _exact(column: Column) -> Exact:
    if column.dtype != object:
        return Exact(column, model_number)
    levels, code = np.unique(column, return_inverse=True)
    return Exact(code.astype(float), partial(_level, levels))


def _level(levels: Column, key: float) -> Fraction:
    return Fraction(levels[int(key)])
