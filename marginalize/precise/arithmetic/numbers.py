"""Constants: exact fractions for as long as they can be, and then balls."""

import math
from fractions import Fraction

from mpmath import libmp

from marginalize.errors import AccuracyError
from marginalize.precise.arithmetic import balls
from marginalize.precise.arithmetic.balls import Ball, Imprecise

Number = Fraction | Ball
ZERO, HALF, ONE, TWO = Fraction(0), Fraction(1, 2), Fraction(1), Fraction(2)
MINUS_ONE = -ONE
LONGEST_FRACTION = 1 << 16  # bits


def is_zero(x: object) -> bool:
    return x is ZERO or (type(x) is Fraction and not x)


def is_one(x: object) -> bool:
    return x is ONE or (type(x) is Fraction and x.denominator == 1 == x.numerator)


def is_whole(x: object) -> bool:
    return type(x) is Fraction and x.denominator == 1


def may_be_zero(x: Number) -> bool:
    return abs(x.m) <= x.r if isinstance(x, Ball) else not x


def sign(x: Number) -> int:
    if isinstance(x, Ball) and may_be_zero(x):
        raise Imprecise
    m = x.m if isinstance(x, Ball) else x.numerator
    return (m > 0) - (m < 0)


def midpoint(x: Number) -> Fraction:
    if not isinstance(x, Ball):
        return x
    if abs(x.e) > 16 * LONGEST_FRACTION:
        raise AccuracyError("a constant in the integrand is too large or too small")
    return Fraction(int(x.m) << x.e) if x.e >= 0 else Fraction(int(x.m), 1 << -x.e)


def log_size(x: Number) -> float:
    """log |x| at the midpoint, also far outside the range of doubles."""
    if isinstance(x, Ball):
        return math.log(abs(int(x.m))) + max(min(x.e, 10**300), -(10**300)) * balls.LN2 if x.m else -math.inf
    top, bottom = x.as_integer_ratio()
    return math.log(abs(top)) - math.log(bottom) if top else -math.inf


def exact_power(x: Fraction, p: Fraction) -> Fraction | None:
    (top, bottom), (count, order) = x.as_integer_ratio(), p.as_integer_ratio()
    length = max(top.bit_length(), bottom.bit_length())
    if length * abs(count) > LONGEST_FRACTION * order:
        return None
    if order == 1:
        return x**count
    if top < 0 or order > length:
        return None
    roots = _integer_root(top, order), _integer_root(bottom, order)
    if not all(roots):
        return None
    return Fraction(*roots) if count == 1 else Fraction(*roots) ** count


def _integer_root(n: int, order: int) -> int:
    """The root of a perfect power, else 0."""
    if order == 2:
        root = math.isqrt(n)
    else:
        near = libmp.mpf_nthroot(libmp.from_int(n), order, n.bit_length() // order + 20)
        root = int(libmp.to_int(near, "n"))
    return root if root**order == n else 0
