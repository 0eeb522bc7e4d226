"""Interval arithmetic: the range of each part of an integrand over a cell of its variable.

A span is (low, high). Beside the range, an operation tells the `Watch` where a cell is too wide for
quadrature nodes to see what the operation does in it. Ends are not rounded outward: spans only place cells
and bound what is negligible by many orders of magnitude.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from marginalize.fast.arithmetic.special import Array

Span = tuple[Array, Array]

# The links turn within a few units of 0, where their complex singularities are too. A cell that spans at most
# _REACH + _GRADING * (its distance from 0) is one on which 16 Gauss nodes come near full accuracy.
_REACH, _GRADING = 4.5, 2.5
HIGH_POWER = 16  # a higher power can turn a gentle hump into a narrow peak
SATURATED = 750  # beyond this, exp(-|z|) is no double
_RATIO = 16  # how far the base of a power or a logarithm may vary in a cell
_TURN = 3  # and the argument of a sine: under half a period


@dataclass
class Watch:
    """Which cells are `rough`, and which may hold a pole or leave a function's domain (`broken`)."""

    rough: Array = np.False_
    broken: Array = np.False_

    def smooth(self, a: Span, flat_from: float = SATURATED, where: Array = True) -> None:
        """For a function that turns near zero and is featureless far from it."""
        near = magnitude(a)[0]
        self.rough = self.rough | ((a[1] - a[0] > _REACH + _GRADING * near) & (near < flat_from) & where)

    def singular(self, a: Span) -> None:
        """For a function of a nonnegative argument that is singular at zero."""
        self.broken = self.broken | (a[0] < 0)
        self.rough = self.rough | (a[1] > _RATIO * a[0])

    def kink(self, a: Span) -> None:
        """For a function that is smooth on each side of zero."""
        self.rough = self.rough | ((a[0] < 0) & (a[1] > 0))


def negate(watch: Watch, a: Span) -> Span:
    return -a[1], -a[0]


def add(watch: Watch, a: Span, b: Span) -> Span:
    return a[0] + b[0], a[1] + b[1]


def multiply(watch: Watch, a: Span, b: Span) -> Span:
    if b[0] is b[1]:
        a, b = b, a
    # fmin and fmax pass over 0 * inf, where the infinity stands for a finite number that overflowed.
    p, q = a[0] * b[0], a[0] * b[1]
    low, high = np.fmin(p, q), np.fmax(p, q)
    if a[0] is a[1]:
        return low, high
    p, q = a[1] * b[0], a[1] * b[1]
    return np.fmin(low, np.fmin(p, q)), np.fmax(high, np.fmax(p, q))


def magnitude(a: Span) -> Span:
    return np.maximum(np.maximum(a[0], -a[1]), 0), np.maximum(-a[0], a[1])


def increasing(function: Callable[[Array], Array], a: Span) -> Span:
    """The image of a span. An end that overflowed or underflowed is moved back to where it is a bound."""
    low, high = function(a[0]), function(a[1])
    limits = np.finfo(low.dtype)
    return np.minimum(low, limits.max), np.maximum(high, limits.min)


def whole_power(watch: Watch, a: Span, n: int) -> Span:
    if n > HIGH_POWER:
        low, high = magnitude(a)
        watch.smooth((n * np.log(low), n * np.log(high)))
    return increasing(lambda x: x**n, a if n % 2 else magnitude(a))


def divide(watch: Watch, a: Span, b: Span) -> Span:
    size = magnitude(b)
    watch.singular(size)
    watch.broken = watch.broken | (size[0] == 0)
    return multiply(watch, a, (1 / b[1], 1 / b[0]))


def logarithm(watch: Watch, a: Span) -> Span:
    watch.singular(a)
    return np.log(a[0]), np.log(a[1])


def power(watch: Watch, a: Span, b: Span) -> Span:
    exponent = multiply(watch, logarithm(watch, a), b)
    watch.smooth(exponent, where=(b[0] != b[1]) | (abs(b[0]) > HIGH_POWER))
    return increasing(np.exp, exponent)


def absolute(watch: Watch, a: Span) -> Span:
    watch.kink(a)
    return magnitude(a)


def step(watch: Watch, a: Span, at_zero: Span) -> Span:
    watch.kink(a)
    return np.heaviside(a[0], np.minimum(at_zero[0], 0)), np.heaviside(a[1], np.maximum(at_zero[1], 1))


def joined(watch: Watch, a: Span, b: Span, join: Callable[[Array, Array], Array], sharp: bool) -> Span:
    """A function that increases in both arguments and turns where they meet."""
    (watch.kink if sharp else watch.smooth)((a[0] - b[1], a[1] - b[0]))
    return join(a[0], b[0]), join(a[1], b[1])


def wave(watch: Watch, a: Span, function: Callable[[Array], Array], slope: Callable[[Array], Array]) -> Span:
    """A sine or cosine. In under half a period it has an extreme only if its slope changes sign."""
    wide = ~(a[1] - a[0] <= _TURN)
    watch.rough = watch.rough | wide
    ends, first, last = tuple(map(function, a)), slope(a[0]), slope(a[1])
    return (
        np.where(wide | ((first < 0) & (last > 0)), -1, np.minimum(*ends)),
        np.where(wide | ((first > 0) & (last < 0)), 1, np.maximum(*ends)),
    )


def angle(watch: Watch, y: Span, x: Span) -> Span:
    """atan2 is extreme at the corners of a box that avoids the origin and the negative x axis."""
    near = np.hypot(magnitude(x)[0], magnitude(y)[0])
    watch.rough = watch.rough | (np.maximum(x[1] - x[0], y[1] - y[0]) > _GRADING * near)
    cut = (x[0] <= 0) & (y[0] <= 0) & (y[1] >= 0)
    watch.rough = watch.rough | cut
    corners = np.stack(np.broadcast_arrays(*(np.arctan2(p, q) for p in y for q in x)))
    return np.where(cut, -np.pi, corners.min(0)), np.where(cut, np.pi, corners.max(0))
