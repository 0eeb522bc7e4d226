"""Interval arithmetic: the range of each part of a function over a cell.

An interval is (low, high). Beside the range, an operation records in a `Roughness` where a cell is too wide
for the nodes of a rule to see what the operation does in it. Ends are not rounded outward: intervals only
place cells and bound what is negligible by many orders of magnitude.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from marginalize.fast.arithmetic.extended import Array

Interval = tuple[Array, Array]

# The links turn within a few units of 0, where their complex singularities are too. A cell that spans at most
# _REACH + _GRADING * (its distance from 0) is one on which 16 Gauss nodes come near full accuracy.
_REACH, _GRADING = 4.5, 2.5
HIGH_POWER = 16  # a higher power can turn a gentle hump into a narrow peak
SATURATED = 750  # beyond this, exp(-|z|) is no double
_RATIO = 16  # how far the base of a power or a logarithm may vary in a cell
_TURN = 3  # and the argument of a sine: under half a period
_DOUBLES = np.finfo(float)


@dataclass
class Roughness:
    """Which cells are `rough`, and which may hold a pole or leave a function's domain (`undefined`).

    Only some of the inputs may be in question, while the others are fixed anywhere in their intervals. Then
    `variations` bound how far each argument of the current operation moves with them; None is not at all.
    A jump on the edge of a cell makes it rough if the cell is `closed`.
    """

    rough: Array = np.False_
    undefined: Array = np.False_
    closed: bool = False
    variations: Sequence[Array | None] | None = None

    def mark(self, cells: Array, beyond: Array = 0) -> None:
        """These cells are rough, if the arguments vary by more than `beyond`."""
        if self.variations is not None:
            if not (moving := [variation for variation in self.variations if variation is not None]):
                return
            cells = cells & ~(sum(moving) <= beyond)
        self.rough = self.rough | cells

    def smooth(
        self, a: Interval, flat_from: float = SATURATED, where: Array = True, own: bool = True
    ) -> None:
        """For a function that turns near zero and is featureless far from it. `a` is its `own` argument, or
        is derived from that."""
        near = magnitude(a)[0]
        limit = _REACH + _GRADING * near
        self.mark((a[1] - a[0] > limit) & (near < flat_from) & where, limit if own else 0)

    def singular(self, a: Interval) -> None:
        """For a function of a nonnegative argument that is singular at zero."""
        self.undefined = self.undefined | (a[0] < 0)
        self.mark(a[1] > _RATIO * a[0], (_RATIO - 1) * np.maximum(a[0], 0))

    def kink(self, a: Interval, jump: bool = False) -> None:
        """For a function that is smooth on each side of zero."""
        self.mark(
            (a[0] <= 0) & (a[1] >= 0) & (a[0] < a[1]) if jump and self.closed else (a[0] < 0) & (a[1] > 0)
        )


def negate(found: Roughness, a: Interval) -> Interval:
    return -a[1], -a[0]


def add(found: Roughness, a: Interval, b: Interval) -> Interval:
    return a[0] + b[0], a[1] + b[1]


def multiply(found: Roughness, a: Interval, b: Interval) -> Interval:
    if b[0] is b[1]:
        a, b = b, a
    # fmin and fmax pass over 0 * inf, where the infinity stands for a finite number that overflowed.
    p, q = a[0] * b[0], a[0] * b[1]
    low, high = np.fmin(p, q), np.fmax(p, q)
    if a[0] is a[1]:
        return low, high
    p, q = a[1] * b[0], a[1] * b[1]
    return np.fmin(low, np.fmin(p, q)), np.fmax(high, np.fmax(p, q))


def largest(a: Interval) -> Array:
    return np.maximum(-a[0], a[1])


def magnitude(a: Interval) -> Interval:
    return np.maximum(np.maximum(a[0], -a[1]), 0), largest(a)


def increasing(function: Callable[[Array], Array], a: Interval) -> Interval:
    """The image of an interval. An end that overflowed is moved back to where it is a bound."""
    return np.minimum(function(a[0]), _DOUBLES.max), np.maximum(function(a[1]), _DOUBLES.min)


def whole_power(found: Roughness, a: Interval, n: int) -> Interval:
    if n > HIGH_POWER:
        low, high = magnitude(a)
        found.smooth((n * np.log(low), n * np.log(high)), own=False)
    return increasing(lambda x: x**n, a if n % 2 else magnitude(a))


def divide(found: Roughness, a: Interval, b: Interval) -> Interval:
    size = magnitude(b)
    found.variations = found.variations and found.variations[1:]
    found.singular(size)
    found.undefined = found.undefined | (size[0] == 0)
    return multiply(found, a, (1 / b[1], 1 / b[0]))


def logarithm(found: Roughness, a: Interval) -> Interval:
    found.singular(a)
    return np.log(a[0]), np.log(a[1])


def power(found: Roughness, a: Interval, b: Interval) -> Interval:
    both, found.variations = found.variations, found.variations and found.variations[:1]
    exponent = multiply(found, logarithm(found, a), b)
    found.variations = both
    found.smooth(exponent, where=(b[0] != b[1]) | (abs(b[0]) > HIGH_POWER), own=False)
    return increasing(np.exp, exponent)


def absolute(found: Roughness, a: Interval) -> Interval:
    found.kink(a)
    return magnitude(a)


def step(found: Roughness, a: Interval, at_zero: Interval) -> Interval:
    found.kink(a, jump=True)
    return np.heaviside(a[0], np.minimum(at_zero[0], 0)), np.heaviside(a[1], np.maximum(at_zero[1], 1))


def select(found: Roughness, case: Interval, a: Interval, b: Interval) -> Interval:
    first, second = case[0] > 0.5, case[1] <= 0.5
    low = np.where(first, a[0], np.where(second, b[0], np.minimum(a[0], b[0])))
    return low, np.where(first, a[1], np.where(second, b[1], np.maximum(a[1], b[1])))


def nonnegative_part(found: Roughness, a: Interval) -> Interval:
    return np.maximum(a[0], 0), np.maximum(a[1], 0)


def joined(
    found: Roughness, a: Interval, b: Interval, join: Callable[[Array, Array], Array], sharp: bool
) -> Interval:
    """A function that increases in both arguments and turns where they meet."""
    (found.kink if sharp else found.smooth)((a[0] - b[1], a[1] - b[0]))
    return join(a[0], b[0]), join(a[1], b[1])


def wave(
    found: Roughness, a: Interval, function: Callable[[Array], Array], slope: Callable[[Array], Array]
) -> Interval:
    """A sine or cosine. In under half a period it has an extreme only if its slope changes sign."""
    wide = ~(a[1] - a[0] <= _TURN)
    found.mark(wide, _TURN)
    ends, first, last = tuple(map(function, a)), slope(a[0]), slope(a[1])
    return (
        np.where(wide | ((first < 0) & (last > 0)), -1, np.minimum(*ends)),
        np.where(wide | ((first > 0) & (last < 0)), 1, np.maximum(*ends)),
    )


def angle(found: Roughness, y: Interval, x: Interval) -> Interval:
    """atan2 is extreme at the corners of a box that avoids the origin and the negative x axis."""
    limit = _GRADING * np.hypot(magnitude(x)[0], magnitude(y)[0])
    found.mark(np.maximum(x[1] - x[0], y[1] - y[0]) > limit, limit)
    found.mark(cut := (x[0] <= 0) & (y[0] <= 0) & (y[1] >= 0))
    corners = np.stack(np.broadcast_arrays(*(np.arctan2(p, q) for p in y for q in x)))
    return np.where(cut, -np.pi, corners.min(0)), np.where(cut, np.pi, corners.max(0))
