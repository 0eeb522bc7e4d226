"""A proven integral over any range: Gauss-Legendre on panels, and a bound on whatever is negligible."""

import heapq
import math
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from itertools import count, pairwise

from marginalize.precise.proof.balls import (
    HALF,
    INFINITY,
    ZERO,
    Ball,
    NoBound,
    NoProof,
    arb,
    flint,
    two_to,
)
from marginalize.precise.proof.boxes import Box
from marginalize.precise.proof.graph import Node
from marginalize.precise.proof.integrand import Integrand, Survey
from marginalize.precise.proof.intervals import Interval

_ELLIPSES = (2.5, 5, 16, 256)  # sums of the half-axes, in half-widths of the panel
_FIRST_EDGE = arb(4)  # tails start no nearer than this
_LAST_EDGE = two_to(160)  # a tail with no bound from here on is given up
_SPARE_BITS = 8  # each panel's share of the tolerance: with more than 256 the caller may have to ask again
_DISC = arb(0.125)  # the radius on which a node that is held still is varied


def by_panels(f: Integrand, low: Ball, high: Ball, bits: int) -> Ball:
    """A ball around the integral, aiming at a radius of 2**-bits times the integral of the absolute value."""
    return _Panels(f, bits).integrate(low, high)


class _Panels:
    """Panels wait in order of the mass that they may hold, so the peak is found first and sets the scale.

    The scale only steers: the result is the sum of balls that each enclose their panel's integral.
    """

    def __init__(self, f: Integrand, bits: int) -> None:
        self._f, self._bits = f, bits
        self._share = two_to(-bits - _SPARE_BITS)
        self._scale = ZERO
        self._waiting: list[tuple[Ball, int, Ball, Ball, Survey | None]] = []
        self._serial = count()

    def integrate(self, low: Ball, high: Ball) -> Ball:
        inner = [edge for edge in (-_FIRST_EDGE, ZERO, _FIRST_EDGE) if low < edge < high]
        self._add(low, *inner, high)
        total = ZERO
        while self._waiting:
            key, _, a, b, survey = heapq.heappop(self._waiting)
            if -key <= self._scale * self._share:
                total += arb(0, -key)
            elif survey and survey.is_smooth and (value := self._gauss(a, b, survey)) is not None:
                total += value
            else:
                self._add(a, *self._cuts(a, b, survey, bounded=key.is_finite()), b)
        return total

    def _add(self, *edges: Ball) -> None:
        for a, b in pairwise(edges):
            survey, mass = None, INFINITY
            if not (b - a).is_finite():
                mass = self._f.tail(a if a.is_finite() else b)
            elif survey := self._survey(a, b):
                values = survey.ranges[self._f.graph.root]
                mass = (values.largest * (b - a)).upper()
                self._scale = max(self._scale, (values.least * (b - a)).lower())
            # Of panels without a bound the newest comes first, which leads straight down to a pole.
            heapq.heappush(self._waiting, (-mass, -next(self._serial), a, b, survey))

    def _survey(self, a: Ball, b: Ball) -> Survey | None:
        try:
            return self._f.survey(Interval(a, b))
        except NoBound:
            return None

    def _cuts(self, a: Ball, b: Ball, survey: Survey | None, bounded: bool) -> list[Ball]:
        if not (b - a).is_finite():
            edge = a if a.is_finite() else b
            if not bounded and abs(edge) > _LAST_EDGE:
                raise NoProof("no integrable bound was found for a tail")
            return [2 * edge]
        middle = ((a + b) * HALF).mid()
        if not a < middle < b or (not bounded and b - a < self._share):
            raise NoProof("the integrand could not be bounded near one value of the effect")
        if survey and not survey.is_smooth:
            return self._around_kink(a, b, survey.ranges[self._f.graph.root].largest) or [middle]
        return [middle]

    def _around_kink(self, a: Ball, b: Ball, largest: Ball) -> list[Ball]:
        """Close in on the place where a switch changes, for as long as one half is free of such places."""

        def smooth(left: Ball, right: Ball) -> bool:
            survey = self._survey(left, right)
            return bool(survey and survey.is_smooth)

        lefts, rights = [a], [b]
        while (rights[-1] - lefts[-1]) * largest > self._scale * self._share:
            middle = ((lefts[-1] + rights[-1]) * HALF).mid()
            if not lefts[-1] < middle < rights[-1] or len(lefts) + len(rights) > self._bits:
                break
            if smooth(lefts[-1], middle):
                lefts.append(middle)
            elif smooth(middle, rights[-1]):
                rights.append(middle)
            else:
                break
        # The halves on one side make one panel, unless a test that holds t twice is too vague on the whole.
        if smooth(a, lefts[-1]):
            del lefts[1:-1]
        if smooth(rights[-1], b):
            del rights[1:-1]
        return [*lefts[1:], *rights[:0:-1]]

    def _gauss(self, a: Ball, b: Ball, survey: Survey) -> Ball | None:
        """The panel's integral, or None if no rule of a reasonable degree is provably good enough.

        If |f| <= M on the ellipse with foci a and b and parameter r, its Chebyshev coefficients are at most
        2 M r**-k. The n-point rule errs only for even k >= 2n, by at most 8/3 times the half-width.
        """
        middle, half = (a + b) * HALF, (b - a) * HALF
        (central,) = self._f.at([middle], {}, survey.branches)
        if not central.is_finite():
            return None
        # Where the integrand cancels, rounding limits the accuracy, and the caller will raise the precision.
        self._scale = max(self._scale, (central.rad() * half / self._share).lower())
        tolerance = (max(self._scale, (central.abs_lower() * half).lower()) * self._share).lower()
        if not tolerance > ZERO:
            return None
        held, drift = self._held(a, b, survey, tolerance)
        held_boxes = {node: Box(Interval.of(value)) for node, value in held.items()}
        best = None
        for ratio in _ELLIPSES:
            r = arb(ratio)
            box = Box(Interval.of(middle).widened(half * (r + 1 / r) * HALF), half * (r - 1 / r) * HALF)
            try:
                largest = self._f.largest(box, held_boxes, survey.branches)
            except NoBound:
                break
            constant = largest * half * 16 / (3 * (1 - r**-2))
            degree = float((1 + constant / tolerance).log()) / (2 * math.log(ratio))
            if degree > (best[0] if best else 0.45 * self._bits + 16):
                break
            best = degree, constant, r
        if not best:
            return None
        degree, constant, r = best
        nodes, weights = _legendre(_rounded_up(degree), flint.ctx.prec)
        values = self._f.at([middle + half * x for x in nodes], held, survey.branches)
        value = half * sum(w * y for w, y in zip(weights, values, strict=True))
        value += arb(0, (constant * r ** (-2 * len(nodes)) + drift).upper())
        if value.is_finite():
            self._scale = max(self._scale, value.abs_lower())
        return value

    def _held(self, a: Ball, b: Ball, survey: Survey, tolerance: Ball) -> tuple[Mapping[Node, Ball], Ball]:
        """Values at which to hold the double exponentials that are flat here, and the error of doing so.

        By Schwarz's lemma, if |f| <= M while these nodes move over discs of radius R about their values, a
        move of at most s changes f by at most 2 M s/R.
        """
        held, sway = {}, ZERO
        flat = min(_DISC, (tolerance / ((b - a) * survey.ranges[self._f.graph.root].largest)).lower())
        for node in self._f.graph.double_exponentials:
            if (span := survey.ranges.get(node)) and (width := (span.hi - span.lo).upper()) < flat:
                held[node], sway = span.lo, max(sway, width)
        if held:
            discs = {node: Box(Interval.of(value).widened(_DISC), _DISC) for node, value in held.items()}
            with suppress(NoBound):
                drift = 2 * self._f.largest(Box(Interval(a, b)), discs, survey.branches) * sway / _DISC
                if drift * (b - a) < 32 * tolerance:
                    return held, drift * (b - a)
        return {}, ZERO


def _rounded_up(degree: float) -> int:
    """Four degrees to the octave, so that few rules are ever computed."""
    return math.ceil(2 ** (math.ceil(4 * math.log2(max(degree, 2))) / 4))


@lru_cache(maxsize=128)
def _legendre(degree: int, bits: int) -> tuple[list[Ball], list[Ball]]:
    """Enclosures of the nodes and weights, at the current precision of `bits`."""
    upper = [arb.legendre_p_root(degree, k, weight=True) for k in range((degree + 1) // 2)]
    rule = upper + [(-x, w) for x, w in upper[: degree // 2]]
    return [x for x, _ in rule], [w for _, w in rule]
