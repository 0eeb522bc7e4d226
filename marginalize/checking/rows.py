"""A reference value at a point of doubles, as decimal text that any language can read."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from marginalize.derivation import Derivation
from marginalize.derivation.references import MAX_DIGITS
from marginalize.errors import AccuracyError, DivergentError, MarginalizeError
from marginalize.precise.result import decimal
from marginalize.symbolic.special import context

_GUARD_DIGITS = 3  # so that the digits shown do not depend on the method, but for a near tie
FAILED = "failed"
DIVERGENT, INACCURATE, INVALID = "divergent", "inaccurate", "invalid"


@dataclass(frozen=True)
class Row:
    """The true value at `inputs` is within `error` of `value`. A failed row has neither, but a `failure`."""

    inputs: tuple[float, ...]
    value: str
    error: str
    method: str
    failure: str = ""  # "divergent: ...", "inaccurate: ..." or "invalid: ..."


def compute_row(
    derivation: Derivation, names: Sequence[str], digits: int, certify: bool, inputs: Sequence[float]
) -> Row:
    """The row for one point. Its error covers the reference's own, and the rounding to `digits`."""
    inputs = tuple(inputs)
    try:
        point = dict(zip(names, inputs, strict=True))
        found = derivation.reference(point, min(digits + _GUARD_DIGITS, MAX_DIGITS), certify)
    except MarginalizeError as error:
        kinds = {DivergentError: DIVERGENT, AccuracyError: INACCURATE}
        kind = next((word for cause, word in kinds.items() if isinstance(error, cause)), INVALID)
        return Row(inputs, "", "", FAILED, f"{kind}: {' '.join(str(error).split())}")
    with context(64) as ctx:
        if not found.value:
            return Row(
                inputs, "0", ctx.nstr(2 * ctx.mpf(found.error), 2) if found.error else "0", found.method
            )
        text = decimal(found.value, digits, scientific=True)
        place = int(text.partition("e")[2]) - digits + 1
        # In hundredths of the last place, rounded up: nearly always 51, whatever the method's own estimate.
        hundredths = str(51 + math.floor(ctx.mpf(found.error) / ctx.mpf(10) ** (place - 2)))
    bound = f"{hundredths[0]}.{hundredths[1:]}e{place - 3 + len(hundredths):+d}"
    return Row(inputs, text, bound, found.method)


def as_doubles(row: Row) -> tuple[float, float]:
    """The nearest double to the value, and what is left over. NaN for a failed row."""
    if row.failure:
        return math.nan, 0.0
    nearest = float(row.value)
    if not nearest or math.isinf(nearest):
        return nearest, 0.0
    with context(128) as ctx:
        return nearest, float(ctx.mpf(row.value) - nearest)
