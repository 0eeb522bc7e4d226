"""Arithmetic that carries a running bound on its rounding error.

A ball is (value, error). The error is absolute, in units of the number type's unit roundoff, or None for an
exact value. Bounds are of first order, so an operation refuses an argument that has lost too much for that.
A NaN or infinite error means that nothing is known.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from marginalize.fast.arithmetic.special import Array, choose

Ball = tuple[Array, Array]
LIBM = 3  # units of error allowed to an elementary function: one and a half ulp
_LINEAR = 1e-6  # the largest relative error whose square may be neglected
_SERIES_TERMS = 1000


@dataclass(frozen=True)
class Precision:
    """A number type, and which expectations may be interpolated."""

    dtype: Any
    unit: float  # the unit roundoff
    tiny: Array  # the error of an underflow, in units
    tables: bool = False
    inner_tables: bool = False  # for those inside an integrand only
    aim: float = 20  # the error sought where interpolation has a choice, in units
    care: int = 2  # its place among the precisions, in the order in which they are tried

    @classmethod
    def of(cls, dtype: Any) -> "Precision":
        limits = np.finfo(dtype)
        return cls(dtype, float(limits.eps) / 2, 2 * limits.smallest_normal)


DOUBLE = Precision.of(np.float64)
TABULATED, NESTED = replace(DOUBLE, tables=True, care=0), replace(DOUBLE, inner_tables=True, care=1)
WIDE = replace(Precision.of(np.longdouble), care=3)  # the same as DOUBLE on some platforms


def error_of(ball: Ball) -> Array:
    return ball[0].dtype.type(0) if ball[1] is None else ball[1]


def converted(ball: Ball, source: Precision, target: Precision) -> Ball:
    """The ball in another precision, with the error of any rounding."""
    if source.dtype is target.dtype:
        return ball
    value = ball[0].astype(target.dtype)
    error = None if ball[1] is None else (ball[1] * (source.unit / target.unit)).astype(target.dtype)
    if target.unit > source.unit:
        error = abs(value) + target.tiny + (0 if error is None else error)
    return value, error


def flattened(ball: Ball, shape: tuple[int, ...]) -> Ball:
    """A scalar if the ball has one value, and else a vector with an entry for each point."""

    def flat(array: Array) -> Array:
        return array.flat[0] if ball[0].size == 1 else np.broadcast_to(array, shape).reshape(-1)

    return flat(ball[0]), None if ball[1] is None else flat(ball[1])


def take(flat: Sequence[Ball], index: Array) -> list[Ball]:
    """Flattened balls at some of the points. A scalar stays one."""
    return [(_take(value, index), None if error is None else _take(error, index)) for value, error in flat]


def _take(array: Array, index: Array) -> Array:
    return array[index] if array.ndim else array


def small(at: Precision, error: Array, scale: Array | None = None) -> Array:
    """The error where it is small against 1 + |scale|, and NaN elsewhere."""
    limit = _LINEAR / at.unit
    if (error.max() if error.ndim else error) < limit:
        return error
    return choose(error < (limit if scale is None else limit * (1 + abs(scale))), error, np.nan)


def relative(at: Precision, ball: Ball) -> Array:
    value, error = ball
    return 0 if error is None else small(at, error / abs(value))


def negate(at: Precision, a: Ball) -> Ball:
    return -a[0], a[1]


def add(at: Precision, a: Ball, b: Ball) -> Ball:
    value = a[0] + b[0]
    error = abs(value)
    if a[1] is not None:
        error += a[1]
    if b[1] is not None:
        error += b[1]
    return value, error


def multiply(at: Precision, a: Ball, b: Ball) -> Ball:
    value = a[0] * b[0]
    error = abs(value)
    error += at.tiny
    if a[1] is not None:
        error += a[1] * (abs(b[0]) if b[1] is None else abs(b[0]) + at.unit * b[1])
    if b[1] is not None:
        error += b[1] * abs(a[0])
    return value, error


def square(at: Precision, a: Ball) -> Ball:
    value = a[0] * a[0]
    error = value + at.tiny
    if a[1] is not None:
        error += a[1] * (2 * abs(a[0]) + at.unit * a[1])
    return value, error


def divide(at: Precision, a: Ball, b: Ball) -> Ball:
    value = a[0] / b[0]
    error = abs(value)
    if b[1] is not None:
        error *= relative(at, b) + 1
    if a[1] is not None:
        error += a[1] / abs(b[0])
    error += at.tiny
    return value, error


def whole_power(at: Precision, a: Ball, n: int) -> Ball:
    value = a[0] ** n
    error = LIBM * abs(value) + at.tiny
    if a[1] is not None:
        error += n * a[1] * (abs(a[0]) + at.unit * a[1]) ** (n - 1)
    return value, error


def root(at: Precision, a: Ball) -> Ball:
    """The square root of what cannot be negative: it moves by at most the root of the argument's error."""
    value = np.sqrt(a[0])
    if a[1] is None:
        return value, value
    error = a[1] / value
    if not (value.min() if value.ndim else value) > 0:
        error = np.fmin(error, np.sqrt(a[1] / at.unit))
    error += value
    return value, error


def power(at: Precision, a: Ball, b: Ball) -> Ball:
    value = a[0] ** b[0]
    spread = abs(b[0]) * relative(at, a)
    if b[1] is not None:
        # A negative base has a power only if the exponent is whole, which an inexact one does not show.
        spread = spread + b[1] * abs(np.log(a[0]))
    error = abs(value) * (small(at, spread) + LIBM) + at.tiny
    if not (a[0] != 0).all():
        vanishes = (a[0] == 0) & (error_of(a) == 0) & (b[0] > at.unit * error_of(b))
        error = choose(vanishes, 0, error)
    return value, error


def logarithm(at: Precision, a: Ball) -> Ball:
    value = np.log(a[0])
    return value, LIBM * abs(value) + relative(at, a)


def angle(at: Precision, y: Ball, x: Ball) -> Ball:
    """atan2(y, x). It jumps across the negative x axis, so there the sign of y must be certain."""
    value = np.arctan2(y[0], x[0])
    radius = np.hypot(x[0], y[0])
    moved_x, moved_y = small(at, error_of(x) / radius), small(at, error_of(y) / radius)
    error = LIBM * abs(value) + (moved_y * abs(x[0]) + moved_x * abs(y[0])) / radius + at.tiny
    return value, choose((x[0] > 0) | is_signed(at, y), error, np.nan)


def is_signed(at: Precision, a: Ball) -> Array:
    """Where the sign is certain, be it that of an exact zero."""
    error = error_of(a)
    return (abs(a[0]) / at.unit > error) | ((error == 0) & (a[0] == 0))


def step(at: Precision, a: Ball, at_zero: Ball) -> Ball:
    value = np.heaviside(a[0], at_zero[0])
    return value, choose(is_signed(at, a), error_of(at_zero) * (a[0] == 0), np.full_like(value, np.nan))


def extreme(at: Precision, a: Ball, b: Ball, pick: Callable[[Array, Array], Array]) -> Ball:
    """The larger or the smaller of two. Where they are clearly apart, only the winner's error counts."""
    value = pick(a[0], b[0])
    first, second = error_of(a), error_of(b)
    apart = abs(a[0] - b[0]) / at.unit > first + second
    return value, choose(apart, np.where(value == a[0], first, second), first + second)


def select(at: Precision, case: Ball, a: Ball, b: Ball) -> Ball:
    """a where the indicator `case` is 1 and b where it is 0. The other may be undefined."""
    chosen = case[0] > 0.5
    error = np.where(chosen, error_of(a), error_of(b)) + 0 * error_of(case)
    return choose(chosen, a[0], b[0]), error


def clamp(at: Precision, a: Ball) -> Ball:
    return choose(a[0] >= -at.unit * error_of(a), np.maximum(a[0], 0), np.nan), a[1]


def series(at: Precision, upper: Sequence[Ball], lower: Sequence[Ball], z: Ball) -> Ball:
    """The hypergeometric series, for at most one more upper parameter than lower ones.

    Pair each upper parameter a with a lower one b, or with the 1 of n!. Once every b + n is positive, no
    later ratio of terms exceeds |z| times the product of max(1, |a + n|/(b + n)) and of the unpaired 1/(b +
    n). Where that is below 1, a geometric series bounds the rest.
    """
    one: Ball = (at.dtype(1), None)
    lower = [*lower, one]
    term = total = one
    rest: Array = np.inf
    for n in range(_SERIES_TERMS):
        tops, bottoms = ([add(at, p, (at.dtype(n), None)) for p in side] for side in (upper, lower))
        ratio, bound = z, abs(z[0])
        for i, bottom in enumerate(bottoms):
            ratio = divide(at, multiply(at, ratio, tops[i]) if i < len(tops) else ratio, bottom)
            factor = np.maximum(1, abs(tops[i][0]) / bottom[0]) if i < len(tops) else 1 / bottom[0]
            bound = bound * np.where(bottom[0] > 0, factor, np.inf)
        size = abs(term[0]) / at.unit + error_of(term)
        rest = np.where(bound < 1, size * bound / (1 - bound), np.inf)
        if not (rest > abs(total[0]))[np.isfinite(total[0])].any():
            break
        term = multiply(at, term, ratio)
        total = add(at, total, term)
    return total[0], error_of(total) + rest
