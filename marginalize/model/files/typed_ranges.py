"""Lists and ranges of values as people type them, kept as exact decimal text."""

import itertools
import math
import re
from collections.abc import Mapping, Sequence
from decimal import Context, Decimal
from fractions import Fraction

from marginalize.errors import ModelError
from marginalize.model.files.typed_calls import split, unquoted
from marginalize.symbolic.numbers import decimal

MAX_POINTS = 100_000
_DIGITS = 15  # of a point such as 1/3 in a range, so that what a table shows is the point that was used
_NUMBER = r"\s*([+-]?(?:[0-9]+(?:\.[0-9]+)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?)\s*"
_STEPPED = re.compile(rf"{_NUMBER}:{_NUMBER}(?::{_NUMBER})?")
_COUNTED = re.compile(rf"{_NUMBER}\.\.{_NUMBER}/\s*([0-9]{{1,18}})")


def read_values(text: str) -> list[str]:
    """Comma-separated values and ranges: `from:to`, `from:to:step`, or `from..to/count`."""
    values: list[str] = []
    # A factor level such as (0,5] closes with another bracket than it opens.
    for item in split(text, ",", matching=False):
        if not item:
            raise ModelError(f"a value is missing in {text[:80]!r}")
        values += _range(item) or [unquoted(item)]
        limit(len(values))
    return values


def _range(item: str) -> list[str] | None:
    if match := _STEPPED.fullmatch(item):
        start, end = decimal(match[1]), decimal(match[2])
        step = decimal(match[3]) if match[3] else Fraction(1 if start <= end else -1)
        if not step or (end - start) / step < 0:
            raise ModelError(f"in {item[:80]}, which is from:to:step, the step never reaches the end")
        count = (end - start) // step + 1
    elif match := _COUNTED.fullmatch(item):
        start, end, count = decimal(match[1]), decimal(match[2]), int(match[3])
        if count < 2:
            raise ModelError(f"the range {item[:80]} needs at least 2 points")
        step = (end - start) / (count - 1)
    else:
        return None
    limit(count)
    # Enough digits to hold every point of a stepped range exactly.
    terms = [number for number in (start, end) if number]
    scale = math.lcm(start.denominator, end.denominator, step.denominator if ":" in item else 1)
    size = int(max(map(abs, terms), default=1) * scale).bit_length() + scale.bit_length()
    context = Context(prec=max(_DIGITS, size if ":" in item else len(item)))
    return [_text(start + index * step, context) for index in range(count)]


def _text(value: Fraction, context: Context) -> str:
    number = context.divide(Decimal(value.numerator), Decimal(value.denominator)).normalize(context)
    return format(number, "f" if -7 < number.adjusted() < _DIGITS else "e")


def limit(count: int) -> None:
    if count > MAX_POINTS:
        raise ModelError(f"too many points: the limit is {MAX_POINTS:,}")


def grid(axes: Mapping[str, Sequence[str]]) -> list[dict[str, str]]:
    """Every combination of the values, with the last name changing fastest."""
    limit(math.prod(map(len, axes.values())))
    return [dict(zip(axes, row, strict=True)) for row in itertools.product(*axes.values())]
