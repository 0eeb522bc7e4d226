"""Gauss-Legendre rules in fixed point."""

import bisect
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from marginalize.precise.arithmetic.series import native

Integers = NDArray[np.object_]

# Few enough degrees that rules are reused, and close enough that few nodes are wasted.
DEGREES = (2, 4, 6, 8, 10, 12, 14, *(2 * round(8 * 1.2**k) for k in range(22)))


def degree_for(nodes: float) -> int:
    return DEGREES[bisect.bisect_left(DEGREES, nodes)]


def stored_bits(bits: int) -> int:
    """The precision at which the rule is kept that serves `bits`."""
    step = max(128, 1 << (bits.bit_length() - 3))
    return -(-bits // step) * step


@lru_cache(maxsize=160)
def rule(n: int, bits: int) -> tuple[Integers, Integers]:
    """The nodes and weights on [-1, 1] for an even n, times 2**bits and each within 2 units.

    Newton's iteration on the Legendre recurrence doubles the precision of NumPy's nodes at each step.
    """
    lost = 2 * n.bit_length()  # the iteration's error constant is about n**2
    levels = [bits + 3 * lost + 16]
    while levels[-1] > 90:
        levels.append(levels[-1] // 2 + lost + 4)
    point = 53
    x = np.array(
        [native(int(v * 2.0**53), bits) for v in np.polynomial.legendre.leggauss(n)[0][n // 2 :]], object
    )
    for level in reversed(levels):
        x, point = x << (level - point), level
        value, slope = _legendre(n, x, point)
        step = (value << point) // slope
        gap = (1 << point) - (x * x >> point)
        slope -= step * (2 * (x * slope >> point) - n * (n + 1) * value) // gap
        x = x - step
    gap = (1 << point) - (x * x >> point)
    weights = (2 << (3 * point + bits)) // (gap * slope * slope)
    x, weights = (np.array([native(v, bits) for v in part], object) for part in (x >> point - bits, weights))
    return np.concatenate([-x[::-1], x]), np.concatenate([weights[::-1], weights])


def _legendre(n: int, x: Integers, point: int) -> tuple[Any, Any]:
    """P_n and its derivative."""
    before: Any = 1 << point
    value: Any = x
    for k in range(1, n):
        term = x * value >> point
        before, value = value, 2 * term - before - (term - before) // (k + 1)
    return value, (n * (before - (x * value >> point)) << point) // ((1 << point) - (x * x >> point))
