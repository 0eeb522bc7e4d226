"""Powers and logarithms of c + d w for a gamma effect w, as incomplete gamma and Bessel functions.

In general E[(a + w)**r] is Tricomi's function U. These are the orders at which that is a plainer one.
"""

import sympy
from sympy import Add, Dummy, Expr, Mul, S, besselk, exp, log, pi, sqrt

from marginalize.rules.library.structure import over, standard_law
from marginalize.rules.rule import Rewrite, rule
from marginalize.symbolic.building import power, substitute
from marginalize.symbolic.conditions import Condition
from marginalize.symbolic.functions import uppergamma
from marginalize.symbolic.laws import Gamma
from marginalize.symbolic.nodes.expectation import Expectation
from marginalize.symbolic.polynomials import depends, linear

_MAX_ORDER = 4  # derivatives taken, or terms summed


@rule("incomplete gamma")
def shifted_power(node: Expectation) -> Rewrite | None:
    function = node.integrand
    if not (function.is_Pow or isinstance(function, log)) or not isinstance(law := standard_law(node), Gamma):
        return None
    if not (line := linear(function.args[0], law.effects)) or line.intercept == 0:
        return None
    k, a = law.parameters["shape"], Dummy("shift", positive=True)
    if function.is_Pow:
        if depends(function.exp, law.effects) or (mean := _mean_power(k, function.exp, a)) is None:
            return None
        value = power(line.slope, function.exp) * mean
    elif k.is_Integer and k <= _MAX_ORDER:
        # By parts, as the chance of exceeding w is the sum of the densities of shapes 1 to k.
        value = log(line.intercept) + Add(*(_mean_power(S(j), -S.One, a) for j in range(1, k + 1)))
    else:
        return None
    holds = sympy.And(line.intercept > 0, line.slope > 0)
    condition = Condition(holds, "the argument does not rise from a positive value", existence=False)
    value = S.Zero if holds is S.false else substitute(value, {a.name: line.intercept / line.slope})
    return Rewrite(value, "a confluent hypergeometric integral", (condition,))


def _mean_power(k: Expr, r: Expr, a: Expr) -> Expr | None:
    """E[(a + w)**r] for w gamma with shape k."""
    if r.is_Integer and -_MAX_ORDER <= r < 0:
        return _lowered(a ** (k - 1) * exp(a) * uppergamma(1 - k, a), -S.One, int(-1 - r), a)
    if k.is_Integer and k <= _MAX_ORDER:
        terms = (sympy.binomial(k - 1, j) * (-a) ** (k - 1 - j) * uppergamma(r + j + 1, a) for j in range(k))
        return exp(a) * Add(*terms) / sympy.factorial(k - 1)
    if not (steps := r - k + 1).is_Integer or abs(steps) > 2 or k.is_Integer:
        return None
    # The same mean with the weight exp((1 - s) w), at r = k - 1. A derivative in s brings down w.
    s = Dummy("rate", positive=True)
    mean = a ** (k - S.Half) * s ** (S.Half - k) * exp(a * s / 2) * besselk(k - S.Half, a * s / 2) / sqrt(pi)
    for _ in range(steps):
        mean = a * mean - mean.diff(s)
    return _lowered(mean.xreplace({s: S.One}), k - 1, max(-steps, 0), a)


def _lowered(mean: Expr, r: Expr, steps: int, a: Expr) -> Expr:
    """The mean for the power r - steps, from that for r."""
    for step in range(steps):
        mean = mean.diff(a) / (r - step)
    return mean


@rule("partial fractions")
def two_poles(node: Expectation) -> Rewrite | None:
    """1/(A B) for two linear factors, as a difference with one factor fewer in each term."""
    poles = [f.base for f in Mul.make_args(node.integrand) if f.is_Pow and f.exp.is_Integer and f.exp < 0]
    if len(poles) != 2 or not isinstance(law := standard_law(node), Gamma):
        return None
    first, second = (linear(pole, law.effects) for pole in poles)
    if not first or not second or 0 in (first.intercept, second.intercept):
        return None
    if (gap := first.intercept * second.slope - second.intercept * first.slope) == 0:
        return None
    sides = [over(node.integrand * pole, node.laws) for pole in poles]
    return Rewrite(
        (second.slope * sides[0] - first.slope * sides[1]) / gap, "partial fractions", may_cancel=True
    )
