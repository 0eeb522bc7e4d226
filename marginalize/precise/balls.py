"""Numbers with a running bound on their error, one at a time or as a block that shares its exponent.

Mantissas are plain integers, in a NumPy object array for a block. A block has one exponent and one error
bound, so tracking the error costs nothing per element. The price is that its small elements are known
only as well, in absolute terms, as its largest.
"""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

import numpy as np
from mpmath import libmp
from mpmath.libmp import from_man_exp
from mpmath.libmp.libelefun import exp_fixed, ln2_fixed

from marginalize.errors import AccuracyError
from marginalize.precise import series
from marginalize.precise.series import native

Raw = tuple[int, Any, int, int]  # mpmath's sign, mantissa, exponent and length of the mantissa
LN2 = math.log(2)
LONGEST_EXPONENT = 12_000  # bits; Python can still print an exponent of this length


class Imprecise(Exception):
    """The working precision is too low to say anything, as in dividing by a ball that holds zero."""


class Ball:
    """The numbers (m +- r) * 2**e, where `top` is at least the largest |m|."""

    __slots__ = ("e", "m", "r", "top")

    def __init__(self, m: Any, e: int, r: Any, top: Any) -> None:
        self.m, self.e, self.r, self.top = m, e, r, top

    def __neg__(self) -> "Ball":
        return Ball(-self.m, self.e, self.r, self.top)

    @property
    def is_block(self) -> bool:
        return isinstance(self.m, np.ndarray)

    @property
    def magnitude(self) -> int:
        """Every value is below 2**magnitude in size."""
        return int((self.top + self.r).bit_length()) + self.e

    @property
    def error_magnitude(self) -> int:
        return int(self.r.bit_length()) + self.e

    def span(self) -> tuple[Any, Any]:
        """The least and the greatest mantissa, error included."""
        low, high = (self.m.min(), self.m.max()) if self.is_block else (self.m, self.m)
        return low - self.r, high + self.r

    def items(self) -> list[Any]:
        return self.m.ravel().tolist() if self.is_block else [self.m]

    def shaped(self, items: list[Any]) -> Any:
        return np.fromiter(items, object, len(items)).reshape(self.m.shape) if self.is_block else items[0]


ONE = Ball(1, 0, 0, 1)


def shifted(m: Any, by: int) -> Any:
    """floor(m * 2**by), for mantissas shorter than 2**30 bits."""
    return m << by if by >= 0 else m >> min(-by, 1 << 30)


def rounded(m: Any, e: int, r: Any, top: Any, bits: int) -> Ball:
    excess = (top + r).bit_length() - bits
    if excess <= 0:
        return Ball(m, e, r, top)
    return Ball(m >> excess, e + excess, (r >> excess) + 2, (top >> excess) + 1)


def from_fraction(value: Fraction, bits: int) -> Ball:
    numerator, denominator = native(value.numerator, bits), value.denominator
    if denominator & (denominator - 1) == 0:
        return rounded(numerator, 1 - denominator.bit_length(), 0, abs(numerator), bits)
    shift = bits + denominator.bit_length() - numerator.bit_length()
    m = shifted(numerator, shift) // denominator
    return Ball(m, -shift, 2, abs(m))


def from_raw(values: Sequence[Raw], like: Ball, bits: int) -> Ball:
    """mpmath's numbers, each right to `bits` bits, in the shape of `like`."""
    e = int(max((exponent + length for _, m, exponent, length in values if m), default=0)) - bits
    items = [
        native(shifted(-m if sign else m, exponent - e), bits) if m else 0 for sign, m, exponent, _ in values
    ]
    top = max(map(abs, items))
    return Ball(like.shaped(items), e, 3 if top else 0, top)


def widened(x: Ball, r: Any, e: int, bits: int) -> Ball:
    """x with r * 2**e added to its error."""
    if r and r.bit_length() + e - x.e < bits:
        return Ball(x.m, x.e, x.r + shifted(r, e - x.e) + 1, x.top)
    return total([x, Ball(0, e, r, 0)], bits) if r else x


def total(terms: Sequence[Ball], bits: int) -> Ball:
    e = max((term.magnitude for term in terms if term.top or term.r), default=0) - bits
    m, r = None, 0
    for term in terms:
        by = term.e - e if term.top or term.r else 0
        if term.r or by < 0:
            r += shifted(term.r, by) + 2 * (by < 0)
        part = shifted(term.m, by) if by else term.m
        m = part if m is None else m + part
    return Ball(m, e, r, max(m.max(), -m.min()) if isinstance(m, np.ndarray) else abs(m))  # type: ignore[arg-type]


def gathered(values: Sequence[Ball], shape: tuple[int, ...], bits: int) -> Ball:
    """Single numbers as one block."""
    e = max(value.magnitude for value in values) - bits
    items = [shifted(value.m, value.e - e) for value in values]
    error = max(shifted(value.r, value.e - e) for value in values) + 2
    return Ball(np.fromiter(items, object, len(items)).reshape(shape), e, error, max(map(abs, items)))


def times(x: Ball, y: Ball, bits: int) -> Ball:
    return rounded(x.m * y.m, x.e + y.e, x.r * (y.top + y.r) + y.r * x.top, x.top * y.top, bits)


def reciprocal(x: Ball, bits: int) -> Ball:
    low, high = x.span()
    least = low if low > 0 else -high
    if least <= 0:
        raise Imprecise
    shift = bits + least.bit_length()
    unit = native(1, bits) << shift
    top = unit // least + 1
    return Ball(unit // x.m, -shift - x.e, top * x.r // least + 2, top)


def whole_power(x: Ball, n: int, bits: int) -> Ball:
    if n < 0:
        x, n = reciprocal(x, bits), -n
    result = x
    for digit in bin(n)[3:]:
        result = times(result, result, bits)
        if digit == "1":
            result = times(result, x, bits)
    return result


def exp(x: Ball, bits: int) -> Ball:
    """exp(x) = 2**k exp(x - k log 2), with k taken from the largest element."""
    _, high = x.span()
    size = int(high.bit_length()) + x.e if high else 0
    if high < 0 and (size > LONGEST_EXPONENT or (size > 8 and x.r and x.error_magnitude > -2)):
        return Ball(0, -(1 << min(size - 1, LONGEST_EXPONENT)), 1, 0)
    if size > LONGEST_EXPONENT and high > 2 * x.r:
        raise AccuracyError(f"an exponential is too large: its exponent is over 2**{LONGEST_EXPONENT}")
    if (x.r and x.error_magnitude > -2) or x.magnitude > LONGEST_EXPONENT:
        raise Imprecise
    point, extra = series.point_for(bits + 2), max(size, 0) + 2
    ln2 = native(ln2_fixed(point + extra), point)
    k = int(shifted(high, x.e + point + extra) // ln2) + 1
    reduced = shifted(x.m, x.e + point) - (k * ln2 >> extra)
    if suits_series(x, point):
        values = series.exp(reduced, point)
    else:
        items, floor = Ball(reduced, 0, 0, 0).items(), -(point << point)
        values = x.shaped([native(exp_fixed(item, point), point) if item > floor else 0 for item in items])
    # The values are at most 1, and so is the slope.
    error = shifted(x.r, x.e + point) + (1 << series.ERROR_BITS)
    return Ball(values, k - point, error, values.max() if x.is_block else values)


def exp_of_polynomial(start: Ball, is_curved: bool, n: int, bits: int) -> Ball | None:
    """exp of a line or parabola at n evenly spaced points, from its values at the first three.

    A recurrence runs outwards from the largest value; None where there is no such single peak.
    """
    (first, second, third), e = start.items(), start.e
    slope, curvature = second - first, first - 2 * second + third if is_curved else 0
    if curvature > 0 or not -bits < start.magnitude < 20 or start.error_magnitude > -64:
        return None
    top = 0 if slope <= 0 else min(int(-(slope // curvature)), n - 1) if curvature else n - 1
    level = first + top * slope + top * (top - 1) // 2 * curvature
    growth = n ** (2 if is_curved else 1)
    point = bits + series.ERROR_BITS + growth.bit_length()

    def factor(fall: Any) -> Any:
        fall = shifted(fall, e + point)
        return native(exp_fixed(fall, point) if fall > -(point << point) else 0, point)

    one = native(1, point) << point
    bend = factor(curvature) if curvature else one
    before, after = (
        series.progression(one, factor(fall), bend, count, point) if count else []
        for fall, count in ((-slope - (top - 1) * curvature, top), (slope + top * curvature, n - 1 - top))
    )
    values = np.fromiter([*reversed(before), one, *after], object, n)
    # The polynomial through the three midpoints is within 4 r * growth of the true one.
    peak = exp(Ball(level, e, 4 * start.r * growth, abs(level)), bits)
    return times(Ball(values, -point, growth << series.ERROR_BITS + 1, one), peak, bits)


def suits_series(x: Ball, point: int) -> bool:
    return x.is_block and point <= series.MOST_BITS


def from_series(values: Any, point: int) -> Ball:
    return Ball(values, -point, 1 << series.ERROR_BITS, max(values.max(), -values.min()))


def expm1(x: Ball, bits: int) -> Ball:
    if x.magnitude < -bits:
        return widened(x, 1, 2 * x.magnitude, bits)
    bits += max(0, -x.magnitude)
    return total([exp(x, bits), -ONE], bits)


def each(function: Callable[[Raw, int], Raw], x: Ball, bits: int) -> Ball:
    e, working = x.e, bits + 6
    return from_raw([function(from_man_exp(m, e), working) for m in x.items()], x, bits)


def log(x: Ball, bits: int) -> Ball:
    low, _ = x.span()
    if low <= 0:
        raise Imprecise
    point = series.point_for(bits)
    if suits_series(x, point):
        value = from_series(series.log(x.m, x.e, point), point)
    else:
        value = each(libmp.mpf_log, x, bits)
    return widened(value, x.r, 1 - low.bit_length(), bits)


def log1p(x: Ball, bits: int) -> Ball:
    if x.magnitude < -bits:
        return widened(x, 1, 2 * x.magnitude, bits)
    bits += max(0, -x.magnitude)
    return log(total([x, ONE], bits), bits)


def real_power(x: Ball, exponent: Ball, bits: int) -> Ball:
    bits += max(exponent.magnitude, 0) + abs(x.magnitude).bit_length() + 4
    return exp(times(log(x, bits), exponent, bits), bits)


def sqrt(x: Ball, bits: int) -> Ball:
    low, high = x.span()
    if low <= 0:
        raise Imprecise
    shift = max(2 * bits - high.bit_length(), 0)
    shift += (x.e - shift) % 2
    values = [native(libmp.isqrt(m << shift), bits) for m in x.items()]
    error = int((x.r << shift) // libmp.isqrt(low << shift)) + 2
    return Ball(x.shaped(values), int(x.e - shift) // 2, error, max(values))


def _arc(value: Ball, x: Ball, bits: int) -> Ball:
    """The value of a function whose slope is 1/(1 + x**2) in size, with the error that comes from x."""
    low, high = x.span()
    least = max(low, -high, 0)
    flatness = 2 * max(least.bit_length() - 1 + x.e, 0) if least else 0
    return widened(value, x.r, x.e - flatness, bits)


def atan(x: Ball, bits: int) -> Ball:
    return _arc(each(libmp.mpf_atan, x, bits), x, bits)


def acot(x: Ball, bits: int) -> Ball:
    """pi/2 - atan(x), which falls from pi to 0."""
    point = series.point_for(bits + max(x.magnitude, 0))
    if suits_series(x, point):
        value = from_series(series.acot(shifted(x.m, x.e + point), point), point)
    else:
        value = each(lambda z, working: libmp.mpf_atan2(libmp.fone, z, working), x, bits)
    return _arc(value, x, bits)


def _wave(function: Callable[[Raw, int], Raw], x: Ball, bits: int) -> Ball:
    if x.magnitude > LONGEST_EXPONENT or (x.r and x.error_magnitude > 0):
        return Ball(0, 0, 1, 0)
    return widened(each(function, x, bits), x.r, x.e, bits)


def sin(x: Ball, bits: int) -> Ball:
    return _wave(libmp.mpf_sin, x, bits)


def cos(x: Ball, bits: int) -> Ball:
    return _wave(libmp.mpf_cos, x, bits)


def _smaller_exponential(x: Ball, bits: int, exponential: Callable[[int], Ball] | None) -> tuple[int, Ball]:
    """exp(sign x), with the sign for which it stays smaller. `exponential(sign)` may supply it."""
    low, high = x.span()
    sign = -1 if high > -low else 1
    return sign, exponential(sign) if exponential else exp(x if sign > 0 else -x, bits)


def expit(x: Ball, bits: int, exponential: Callable[[int], Ball] | None = None) -> Ball:
    sign, small = _smaller_exponential(x, bits, exponential)
    share = reciprocal(total([small, ONE], bits), bits)
    return times(small, share, bits) if sign > 0 else share


def softplus(x: Ball, bits: int, exponential: Callable[[int], Ball] | None = None) -> Ball:
    """log(1 + exp(x)), on the right as x + log(1 + exp(-x))."""
    sign, small = _smaller_exponential(x, bits, exponential)
    return log1p(small, bits) if sign > 0 else total([x, log(total([small, ONE], bits), bits)], bits)
