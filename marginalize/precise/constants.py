"""Arithmetic on numbers that stay exact fractions for as long as they can."""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

from mpmath import libmp

from marginalize.errors import AccuracyError, UndefinedError
from marginalize.precise import balls
from marginalize.precise.ball_functions import FUNCTIONS
from marginalize.precise.balls import Ball, Imprecise
from marginalize.symbolic import special

Number = Fraction | Ball
ZERO, HALF, ONE, TWO = Fraction(0), Fraction(1, 2), Fraction(1), Fraction(2)
MINUS_ONE = -ONE
_LONGEST_FRACTION = 1 << 16  # bits
_AT_ZERO = {
    **dict.fromkeys(("expm1", "log1p", "atan", "sin", "log_factorial", "tan", "asin"), ZERO),
    **dict.fromkeys(("sinh", "tanh", "asinh", "atanh", "erf", "erfinv"), ZERO),
    **dict.fromkeys(("exp", "cos", "cosh", "erfc"), ONE),
    **dict.fromkeys(("expit", "Phi"), HALF),
}
_AT_ONE = dict.fromkeys(("log", "acos", "loggamma"), ZERO)
_EXACT_FACTORIALS = 200
_OWN: dict[str, Callable[..., Any]] = {
    "OwenT": special.owen_t,
    "Phi2": special.bivariate_cdf,
    "polygamma": lambda ctx, order, x: ctx.psi(_whole(order), x),
}


def is_zero(x: object) -> bool:
    return type(x) is Fraction and not x


def is_one(x: object) -> bool:
    return type(x) is Fraction and x == 1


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
    if abs(x.e) > 16 * _LONGEST_FRACTION:
        raise AccuracyError("a constant in the integrand is too large or too small")
    return Fraction(int(x.m) << x.e) if x.e >= 0 else Fraction(int(x.m), 1 << -x.e)


def log_size(x: Number) -> float:
    """log |x| at the midpoint, also far outside the range of doubles."""
    if isinstance(x, Ball):
        return math.log(abs(int(x.m))) + max(min(x.e, 10**300), -(10**300)) * balls.LN2 if x.m else -math.inf
    return math.log(abs(x.numerator)) - math.log(x.denominator) if x else -math.inf


class Arithmetic:
    """Operations at `bits` of working precision. A pole or a complex value raises `UndefinedError`."""

    def __init__(self, bits: int) -> None:
        self.bits = bits

    def ball(self, x: Number) -> Ball:
        return x if isinstance(x, Ball) else balls.from_fraction(x, self.bits)

    def named(self, name: str) -> Ball:
        """One of mpmath's constants, such as "pi"."""
        return balls.from_raw([getattr(libmp, f"mpf_{name}")(self.bits + 4)], balls.ONE, self.bits)

    def add(self, x: Number, y: Number) -> Number:
        if is_zero(x) or is_zero(y):
            return y if is_zero(x) else x
        if isinstance(x, Ball) or isinstance(y, Ball):
            return balls.total([self.ball(x), self.ball(y)], self.bits)
        total = x + y
        return total if total.denominator.bit_length() <= _LONGEST_FRACTION else self.ball(total)

    def hull(self, low: Fraction, high: Fraction) -> Ball:
        """A ball that holds both numbers."""
        radius = self.ball((high - low) / 2)
        return balls.total(
            [self.ball((high + low) / 2), Ball(0, radius.e, radius.top + radius.r, 0)], self.bits
        )

    def times(self, x: Number, y: Number) -> Number:
        if x is ONE or y is ONE:
            return y if x is ONE else x
        if not isinstance(x, Ball) and not isinstance(y, Ball):
            return x * y
        return ZERO if is_zero(x) or is_zero(y) else balls.times(self.ball(x), self.ball(y), self.bits)

    def size(self, x: Number) -> Number:
        return Ball(abs(x.m), x.e, x.r, x.top) if isinstance(x, Ball) else abs(x)

    def divide(self, x: Number, y: Number) -> Number:
        return self.times(x, self.power(y, MINUS_ONE))

    def power(self, x: Number, p: Number) -> Number:
        if is_zero(p) or is_one(x):
            return ONE
        if is_zero(x):
            if sign(p) < 0:
                raise UndefinedError("it divides by zero")
            return ZERO
        if isinstance(p, Fraction):
            if isinstance(x, Fraction) and (exact := _exact_power(x, p)) is not None:
                return exact
            if p.denominator <= 2 and p.numerator.bit_length() < 64:
                base = self.ball(x) if p.denominator == 1 else balls.sqrt(self._positive(x), self.bits)
                return balls.whole_power(base, p.numerator, self.bits)
            if p.denominator == 1 and sign(x) < 0:
                return self.times(self.power(-x, p), MINUS_ONE if p.numerator % 2 else ONE)
        return balls.real_power(self._positive(x), self.ball(p), self.bits)

    def _positive(self, x: Number) -> Ball:
        if sign(x) <= 0:
            problem = "the logarithm of zero" if is_zero(x) else "a root or logarithm of a negative number"
            raise UndefinedError(f"it takes {problem}")
        return self.ball(x)

    def function(self, name: str, *args: Number) -> Number:
        x = args[0]
        if isinstance(x, Fraction) and len(args) == 1 and x.denominator == 1:
            if x in (0, 1) and (exact := (_AT_ONE if x else _AT_ZERO).get(name)) is not None:
                return exact
            if name == "gamma" and 0 < x <= _EXACT_FACTORIALS:
                return Fraction(math.factorial(x.numerator - 1))
        if name == "binomial" and is_whole(x) and is_whole(args[1]):
            n, k = int(midpoint(x)), int(midpoint(args[1]))
            if k < 0 or 0 <= n < k or 0 <= n <= _LONGEST_FRACTION // 8:
                return Fraction(math.comb(n, k)) if k >= 0 else ZERO
        if name in ("log", "log1p"):
            self._positive(x if name == "log" else self.add(x, ONE))
        if name in FUNCTIONS:
            return FUNCTIONS[name](self.ball(x), self.bits)
        return special_value(name, [self.ball(arg) for arg in args], self.bits)


def _exact_power(x: Fraction, p: Fraction) -> Fraction | None:
    length = max(x.numerator.bit_length(), x.denominator.bit_length())
    if length * abs(p.numerator) > _LONGEST_FRACTION * p.denominator:
        return None
    if p.denominator == 1:
        return x**p.numerator
    if x < 0 or p.denominator > length:
        return None
    roots = [_integer_root(part, p.denominator) for part in (x.numerator, x.denominator)]
    return Fraction(*roots) ** p.numerator if all(roots) else None


def _integer_root(n: int, order: int) -> int:
    """The root of a perfect power, else 0."""
    if order == 2:
        root = math.isqrt(n)
    else:
        near = libmp.mpf_nthroot(libmp.from_int(n), order, n.bit_length() // order + 20)
        root = int(libmp.to_int(near, "n"))
    return root if root**order == n else 0


def _whole(x: Any) -> int:
    if x != int(x) or x < 0:
        raise AccuracyError("the order of polygamma must be a whole number")
    return int(x)


def special_value(name: str, args: Sequence[Ball], bits: int) -> Ball:
    """A function of mpmath's, with the error found by moving each inexact argument by four times its own.

    "hyper p" is the hypergeometric function with p upper parameters.
    """
    if name not in ("tanh", "asinh", "loggamma") and any(arg.magnitude > 100 for arg in args):
        raise AccuracyError(f"the argument of {name.split()[0]} is too large")
    # A ball that is wide in absolute terms could hide a whole period, or a peak.
    if name not in ("asinh", "loggamma") and any(arg.r and arg.error_magnitude > -12 for arg in args):
        raise Imprecise
    with special.context(bits + 20 + 2 * max(0, min(100, max(arg.magnitude for arg in args)))) as ctx:

        def at(moved: int, steps: int) -> Any:
            mantissas = [arg.m + steps * arg.r * (i == moved) for i, arg in enumerate(args)]
            raw = [libmp.from_man_exp(m, arg.e) for m, arg in zip(mantissas, args, strict=True)]
            return _real_value(ctx, name, [ctx.make_mpf(number) for number in raw])

        value, inexact = at(0, 0), [i for i, arg in enumerate(args) if arg.r]
        if value is None and all(at(i, steps) is None for i in inexact for steps in (-1, 1)):
            raise UndefinedError(f"{name.split()[0]} has no real value there")
        neighbours = [at(i, 4) for i in inexact]
        if value is None or any(neighbour is None for neighbour in neighbours):
            raise Imprecise
        _, error, exponent, _ = ctx.fsum(abs(neighbour - value) for neighbour in neighbours)._mpf_
    result = balls.from_raw([value._mpf_], balls.ONE, bits) if value else Ball(0, -bits, 1, 0)
    return balls.widened(result, error, exponent, bits)


def _real_value(ctx: Any, name: str, args: list[Any]) -> Any:
    """None at a pole or where the value is complex."""
    try:
        if name.startswith("hyper"):
            upper = int(name.split()[1])
            value = ctx.hyper(args[:upper], args[upper:-1], args[-1])
        else:
            value = _OWN[name](ctx, *args) if name in _OWN else getattr(ctx, name)(*args)
    except (ValueError, ZeroDivisionError, libmp.NoConvergence) as error:
        if isinstance(error, libmp.NoConvergence) or "converge" in str(error):
            raise AccuracyError(f"mpmath's series for {name.split()[0]} does not converge") from None
        return None
    value = ctx.convert(value)
    return value.real if not value.imag and ctx.isfinite(value) else None
