"""Numbers with a running bound on their error, one at a time or as a block that shares its exponent.

Mantissas are plain integers, in a NumPy object array for a block. A block has one exponent and one error
bound, so tracking the error costs nothing per element. The price is that its small elements are known
only as well, in absolute terms, as its largest.

The operations here take exact integers alone, and round each radius upwards, so proofs use them too.
"""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np
from mpmath import libmp

from marginalize.errors import AccuracyError
from marginalize.precise.arithmetic.series import native

Raw = tuple[int, Any, int, int]  # mpmath's sign, mantissa, exponent and length of the mantissa
LN2 = math.log(2)
LONGEST_EXPONENT = 12_000  # bits; Python can still print an exponent of this length


class Imprecise(Exception):
    """The working precision is too low to say anything, as in dividing by a ball that holds zero."""


class NoProof(AccuracyError):
    """A step cannot be made rigorous. The message says which."""


class Ball:
    """The numbers (m +- r) * 2**e, where `top` is at least the largest |m|.

    A constant's `origin` is the operation that made it, and then the operands.
    """

    __slots__ = ("e", "m", "origin", "r", "top")

    def __init__(self, m: Any, e: int, r: Any, top: Any, origin: tuple[Any, ...] = ()) -> None:
        self.m, self.e, self.r, self.top, self.origin = m, e, r, top, origin

    def __neg__(self) -> "Ball":
        return Ball(-self.m, self.e, self.r, self.top, ("-", self))

    def made_by(self, origin: tuple[Any, ...]) -> "Ball":
        return Ball(self.m, self.e, self.r, self.top, origin)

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
    top, denominator = value.as_integer_ratio()
    numerator = native(top, bits)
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
    if r and r.bit_length() + e - x.e < bits and (e >= x.e or x.r):
        return Ball(x.m, x.e, x.r + shifted(r, e - x.e) + 1, x.top)
    return total([x, Ball(0, e, r, 0)], bits) if r else x


def total(terms: Sequence[Ball], bits: int) -> Ball:
    e = max([term.magnitude for term in terms if term.top or term.r] or [0]) - bits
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


def sqrt(x: Ball, bits: int) -> Ball:
    low, high = x.span()
    if low <= 0:
        raise Imprecise
    shift = max(2 * bits - high.bit_length(), 0)
    shift += (x.e - shift) % 2
    values = [native(libmp.isqrt(m << shift), bits) for m in x.items()]
    error = int((x.r << shift) // libmp.isqrt(low << shift)) + 2
    return Ball(x.shaped(values), int(x.e - shift) // 2, error, max(values))
