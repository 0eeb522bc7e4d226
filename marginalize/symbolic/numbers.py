"""Users' numbers as exact fractions."""

import math
from decimal import Decimal, InvalidOperation
from fractions import Fraction
from numbers import Integral, Rational, Real
from typing import Any

import numpy as np
from mpmath.libmp import to_rational
from numpy.typing import NDArray

from marginalize.errors import ModelError

Floats = NDArray[np.float64]

MAX_NUMBER_DIGITS = 4000  # Python refuses to print integers of more than 4,300 digits
RTOL = 1e-13  # what a value in double precision is right to


def decimal(text: str) -> Fraction:
    """The exact value of a decimal such as "-1.5e-3"."""
    try:
        value = Decimal(text)
    except InvalidOperation:
        raise ModelError(f"{text[:40]!r} is not a number") from None
    if not value.is_finite():
        raise ModelError(f"{text!r} is not a finite number")
    _, digits, exponent = value.as_tuple()
    if max(len(digits), len(digits) + int(exponent), -int(exponent)) > MAX_NUMBER_DIGITS:
        raise ModelError(f"the number {text[:40]} takes more than {MAX_NUMBER_DIGITS:,} digits to write out")
    return Fraction(value)


def model_number(value: Any) -> Fraction:
    """A number in a model: a float is the decimal that was typed, so 0.36 is 9/25."""
    if isinstance(value, Real) and not isinstance(value, Rational) and not hasattr(value, "_mpf_"):
        return decimal(str(value))
    return point_number(value)


def point_number(value: Any) -> Fraction:
    """A number at an evaluation point: a float is that exact double."""
    if type(value) is float and math.isfinite(value):  # the commonest case, ahead of the slow abstract types
        return Fraction(*value.as_integer_ratio())
    if isinstance(value, str | Decimal):
        return decimal(str(value))
    if isinstance(value, Integral):
        return Fraction(int(value))
    if isinstance(value, Rational):
        return Fraction(int(value.numerator), int(value.denominator))
    if hasattr(value, "_mpf_"):
        _, mantissa, exponent, _ = value._mpf_
        if (exponent and not mantissa) or abs(exponent) > 10**6:
            raise ModelError(f"{value} is not a finite number of a usable size")
        return Fraction(*map(int, to_rational(value._mpf_)))
    if isinstance(value, Real):
        if not math.isfinite(value):
            raise ModelError(f"{value} is not a finite number")
        return Fraction(float(value))
    raise ModelError(f"expected a real number, got {type(value).__name__} {str(value)[:40]}")
