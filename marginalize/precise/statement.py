"""First version, being replaced."""

import sympy

from marginalize.precise.formula import build
from marginalize.symbolic import special
from marginalize.symbolic.building import SYMPY_LOCK, substitute
from marginalize.symbolic.expectation import Expectation


class Statement:
    def __init__(self, holds):
        self.e = holds

    def holds(self, point):
        if self.e.has(Expectation):
            with special.context(130) as c:
                return build(self.e)(c, {k: c.mpf(x.numerator) / x.denominator for k, x in point.items()})
        with SYMPY_LOCK:
            return bool(substitute(self.e, {k: sympy.Rational(v) for k, v in point.items()}))
