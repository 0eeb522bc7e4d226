"""The elementary functions of doubles, from which all bounds are computed, and rounding outwards.

The bounds assume of each function here only that its relative error is below 2**-52. By default they are
the C library's. During a proof they are Arb's, rounded, so that the assumption is a fact.
"""

import math
import threading
from collections.abc import Callable, Sequence
from math import inf

PAD = 2.0**-48  # covers 32 roundings, each of relative size 2**-53
UP, DOWN = 1 + PAD, 1 - PAD
HUGE, TINY = 1e300, 1e-300
LOG_HUGE = 690.0
NAMES = ("exp", "log", "log1p", "atan", "asin", "sin", "cos", "sinh", "cosh", "erfc", "lgamma")

Unary = Callable[[float], float]


class _Library(threading.local):
    """This thread's functions. `Arithmetic.bounding` puts others in their place."""

    exp: Unary = math.exp
    log: Unary = math.log
    log1p: Unary = math.log1p
    atan: Unary = math.atan
    asin: Unary = math.asin
    sin: Unary = math.sin
    cos: Unary = math.cos
    sinh: Unary = math.sinh
    cosh: Unary = math.cosh
    erfc: Unary = math.erfc
    lgamma: Unary = math.lgamma


lib = _Library()


def up(*terms: float) -> float:
    """At least the exact sum, also if the terms cancel and each has been rounded a few times."""
    total = sum(terms)
    return total + PAD * (1 + len(terms) / 16) * sum(map(abs, terms)) if total > -inf else total


def down(*terms: float) -> float:
    total = sum(terms)
    return total - PAD * (1 + len(terms) / 16) * sum(map(abs, terms)) if total < inf else total


def exp_above(x: float) -> float:
    if x < -LOG_HUGE:
        return 3 * TINY
    return lib.exp(x) * (1 + PAD * (1 + abs(x))) if x < LOG_HUGE else inf


def exp_below(x: float) -> float:
    return lib.exp(min(x, LOG_HUGE)) * (1 - PAD * (1 + min(abs(x), LOG_HUGE))) if x > -LOG_HUGE else 0.0


def log_sum(logs: Sequence[float]) -> float:
    """At least the logarithm of the sum of their exponentials. The margin covers the terms left out."""
    top = max(logs, default=-inf)
    if len(logs) < 2 or not -inf < top < inf:
        return top
    total = sum(lib.exp(x - top) for x in logs if not x - top < -50)
    return top + lib.log(total) + PAD * (abs(top) + len(logs))
