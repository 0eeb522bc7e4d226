"""Raising the precision until a proven ball is narrow enough."""

import math
from collections.abc import Mapping
from contextlib import suppress
from fractions import Fraction

import mpmath
from mpmath.libmp import from_man_exp
from sympy import Basic, Expr

from marginalize.errors import AccuracyError
from marginalize.precise import symmetry
from marginalize.precise.formula import Formula, method_of
from marginalize.precise.proof.balls import Ball, Effort, NoProof, precision
from marginalize.precise.proof.closed import Valuation, integrals_in
from marginalize.precise.proof.forms import steady
from marginalize.precise.proof.integrals import Integral
from marginalize.precise.result import Reference
from marginalize.symbolic.building import SYMPY_LOCK

_SPARE_BITS = 8  # beyond the digits asked for, so that the printed last digit is nearly always the nearest
_ROUNDING_BITS = 16  # what rounding may cost in a sum of some thousand terms
_MAX_CANCELLATION = 2**14  # bits
_MAX_BLIND_ROUNDS = 4  # doublings of the precision while the ball is not even finite
_EFFORT = 2e7  # operations on small balls, which take a few seconds; more digits are allowed more
_DIAGNOSIS_DIGITS = 5


class Prover:
    """An expression, compiled once, whose values come with a proof."""

    def __init__(self, expr: Expr) -> None:
        self._original = expr
        self._integrals: Mapping[Basic, Integral] = {}
        self._obstacle: str | None = None
        with SYMPY_LOCK:
            self._expr = steady(expr)
            try:
                self._integrals = integrals_in(self._expr)
            except NoProof as error:
                self._obstacle = str(error)

    def reference(self, point: Mapping[str, Fraction], digits: int) -> Reference:
        """The value, with an `error` that is proven to cover the truth, or an error."""
        obstacle = self._obstacle
        if not obstacle:
            try:
                return self._prove(point, digits)
            except NoProof as error:
                obstacle = str(error)
            # There may be no value to prove: the default engine raises if it finds divergence or a pole.
            with suppress(AccuracyError):
                Formula(self._original).reference(point, _DIAGNOSIS_DIGITS)
        raise AccuracyError(f"no proof of {digits} digits was found: {obstacle}")

    def _prove(self, point: Mapping[str, Fraction], digits: int) -> Reference:
        goal = math.ceil(digits * math.log2(10)) + _SPARE_BITS // 2
        effort = Effort(_EFFORT * (1 + digits / 100))
        bits, blind, may_vanish = goal + _SPARE_BITS // 2, 0, True
        while bits <= 2 * goal + _MAX_CANCELLATION and blind <= _MAX_BLIND_ROUNDS:
            with precision(64 * math.ceil((bits + _ROUNDING_BITS) / 64)):
                valuation = Valuation(point, self._integrals, bits, effort)
                ball = valuation.ball(self._expr)
                reached = ball.rel_accuracy_bits() if ball.is_finite() else 0
                if reached >= goal:
                    method = method_of(self._original)
                    return Reference(
                        _mpf(ball.mid()), _mpf(ball.rad()), digits, f"{method}, in ball arithmetic", True
                    )
            # A finite ball shows that the expectations exist, which the argument from symmetry needs.
            if may_vanish and ball.is_finite() and ball.contains(0):
                if symmetry.vanishes(self._original, point):
                    return Reference(mpmath.mpf(0), mpmath.mpf(0), digits, "exact cancellation", True)
                may_vanish = False
            blind += not ball.is_finite()
            bits += goal - reached + 2 * _SPARE_BITS if reached > 0 else bits
        if not ball.is_finite():
            raise NoProof("the formula could not be shown to be real and finite")
        raise NoProof("the value could not be told from zero")


def _mpf(exact: Ball) -> mpmath.mpf:
    return mpmath.mp.make_mpf(from_man_exp(*map(int, exact.man_exp())))
