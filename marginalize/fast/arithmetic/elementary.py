"""The elementary functions of `Extended` arrays, each within about 2**-72 relative.

Importing this lets NumPy's functions of the same names take such arrays. An inverse function is one Newton
step from its value in doubles.
"""

import math
from collections.abc import Sequence
from decimal import Context
from fractions import Fraction
from functools import cache

import numpy as np

from marginalize.fast.arithmetic.extended import (
    FUNCTIONS,
    Array,
    extended,
    from_fractions,
    halves,
    is_extended,
    normalised,
    two_product,
    two_sum,
)

_PI = Fraction("3.14159265358979323846264338327950288419716939937510582097494459")
_DECIMAL = Context(prec=50)
_LOG_TWO = Fraction(_DECIMAL.ln(2))
PI, LOG_TWO = (from_fractions([number])[0] for number in (_PI, _LOG_TWO))

_STEP_BITS = 12  # exp is tabulated at the multiples of log(2) / 2**12
_STEP = _LOG_TWO / 2**_STEP_BITS
_STEP_HEAD = round(_STEP * 2**42) / 2**42  # of 30 bits, so that its multiples are exact
_STEP_TAIL = float(_STEP - Fraction(_STEP_HEAD))
_QUARTER_TURN = from_fractions([_PI / 2, _PI / 2 - Fraction(math.pi / 2)])
_QUARTER_TURN_PARTS = math.pi / 2, _QUARTER_TURN.head[1], _QUARTER_TURN.tail[1]
_MOST_TURNS = 2**20

_EXPM1_SERIES = from_fractions([Fraction(1, math.factorial(n + 1)) for n in range(12)])
_SINE_SERIES = from_fractions([Fraction((-1) ** n, math.factorial(2 * n + 1)) for n in range(11)])
_COSINE_SERIES = from_fractions([Fraction((-1) ** n, math.factorial(2 * n)) for n in range(12)])


def _series(coefficients: Array, x: Array, leading: int) -> Array:
    """A power series whose terms, past the `leading` ones, are so small that doubles do for them."""
    total = np.polynomial.polynomial.polyval(x.head, coefficients.head[leading:])
    for n in reversed(range(leading)):
        total = x * total + coefficients[n]
    return total


@cache
def _powers_of_two() -> Sequence[Array]:
    """2**(j / 2**12), as a head of 26 bits and the rest."""
    ratio = int(Fraction(_DECIMAL.exp(_DECIMAL.divide(_DECIMAL.ln(2), 2**_STEP_BITS))) * 2**128)
    power, parts = 2**128, []
    for _ in range(2**_STEP_BITS):
        head = power >> 103 << 103
        parts.append((head / 2**128, (power - head) / 2**128))
        power = power * ratio >> 128
    return list(np.array(parts).T.copy())


def _exp(x: Array) -> Array:
    head = np.minimum(np.maximum(x.head, -760), 760)
    steps = np.rint(head * float(1 / _STEP))
    rest = two_sum(head - steps * _STEP_HEAD, x.tail * (head == x.head) - steps * _STEP_TAIL)
    r = rest.head
    high, low = halves(r)
    curve = rest.tail + r * (rest.tail + r * (1 / 2 + r * (1 / 6 + r * (1 / 24 + r / 120))))
    index = steps.astype(np.int32)
    coarse, fine = (part.take(index & (2**_STEP_BITS - 1)) for part in _powers_of_two())
    total: Array = normalised(coarse, coarse * high)
    total = normalised(total.head, total.tail + (coarse * (low + curve) + fine * (r + curve)) + fine)
    return np.ldexp(total, index >> _STEP_BITS)


def _expm1(x: Array) -> Array:
    near = abs(x.head) < 1 / 16
    if near.all():
        return x * _series(_EXPM1_SERIES, x, 4)
    value = _exp(x) - 1
    if near.any():
        value[near] = _expm1(x[near])
    return value


def _log_near_one(excess: Array) -> Array:
    first = np.log1p(excess.head)
    return normalised(first, (excess - _expm1(extended(first))).head / (1 + excess.head))


def _log1p(x: Array) -> Array:
    whole = 1 + x
    twos = np.frexp(whole.head * math.sqrt(2))[1] - 1
    return _log_near_one(np.where(twos == 0, x, np.ldexp(whole, -twos) - 1)) + LOG_TWO * (1.0 * twos)


def _log(x: Array) -> Array:
    twos = np.frexp(x.head * math.sqrt(0.5))[1]
    return _log_near_one(np.ldexp(x, -twos) - 1) + LOG_TWO * (1.0 * twos)


def _power(base: Array, exponent: Array) -> Array:
    base = extended(base)
    if isinstance(exponent, int) and exponent > 0:
        if exponent == 1:
            return base
        half = _power(base, exponent // 2)
        return half * half * base if exponent % 2 else half * half
    exponent = extended(exponent)
    sign = np.where(base.head < 0, np.where(exponent.tail == 0, (-1.0) ** exponent.head, np.nan), 1)
    return np.where(base.head == 0, 0.0**exponent.head, _exp(exponent * _log(abs(base))) * sign)


def _sine_and_cosine(x: Array) -> tuple[Array, Array]:
    turns = np.rint(x.head * (2 / math.pi))
    turns = np.where(abs(turns) < _MOST_TURNS, turns, np.nan)[()]
    for part in _QUARTER_TURN_PARTS:
        x = x - two_product(turns, part)
    square = x * x
    sine, cosine = x * _series(_SINE_SERIES, square, 5), _series(_COSINE_SERIES, square, 5)
    odd, sign = turns % 2 == 1, 1.0 - 2 * (turns % 4 >= 2)
    return np.where(odd, cosine, sine) * sign, np.where(odd, -sine, cosine) * sign


def _arctan2(y: Array, x: Array) -> Array:
    y, x = extended(y), extended(x)
    first = np.arctan2(y.head, x.head)
    sine, cosine = _sine_and_cosine(extended(first))
    return normalised(first, (y * cosine - x * sine).head / np.hypot(x.head, y.head))


def _tanh(x: Array) -> Array:
    fall = _expm1(-2 * abs(x))
    return fall / (fall + 2) * -np.sign(x.head)


def _sinh(x: Array) -> Array:
    rise = _expm1(abs(x))
    return (rise + rise / (rise + 1)) * (np.sign(x.head) / 2)


def like(x: Array, constant: Array) -> Array:
    """The constant in the number type of x."""
    return constant if is_extended(x) else constant.head


FUNCTIONS.update(
    {
        np.exp: _exp,
        np.expm1: _expm1,
        np.log: _log,
        np.log1p: _log1p,
        np.power: _power,
        np.sin: lambda x: _sine_and_cosine(x)[0],
        np.cos: lambda x: _sine_and_cosine(x)[1],
        np.arctan2: _arctan2,
        np.arctan: lambda x: _arctan2(x, 1.0),
        np.arcsin: lambda x: _arctan2(x, np.sqrt((1 - x) * (1 + x))),
        np.arccos: lambda x: _arctan2(np.sqrt((1 - x) * (1 + x)), x),
        np.tanh: _tanh,
        np.sinh: _sinh,
        np.cosh: lambda x: (_exp(x) + _exp(-x)) * 0.5,
        np.arcsinh: lambda x: _log1p(abs(x) + x * x / (1 + np.sqrt(1 + x * x))) * np.sign(x.head),
        np.arctanh: lambda x: _log1p(2 * abs(x) / (1 - abs(x))) * (np.sign(x.head) / 2),
    }
)
