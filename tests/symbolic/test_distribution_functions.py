"""R's distribution functions and their derivatives, against SciPy."""

import pytest
import sympy
from scipy import special, stats

from marginalize.symbolic.building import substitute, symbol
from marginalize.symbolic.expressions import to_expr

CASES = [
    ("qnorm(x)", stats.norm.ppf, [(0.3,), (0.999,), (1e-300,), (0.500001,)]),
    ("pgamma(x, a)", stats.gamma.cdf, [(0.7, 2.3), (1e-20, 4), (-1, 2)]),
    ("pbeta(x, a, c)", stats.beta.cdf, [(0.45, 2.3, 1.6), (1e-30, 2, 5), (1.5, 1, 2)]),
    ("pt(x, a)", stats.t.cdf, [(0.4, 5.5), (-1e14, 3)]),
    ("uppergamma(a, x)", lambda x, a: special.gammaincc(a, x) * special.gamma(a), [(1.4, 0.3), (200, 2)]),
    ("E1(x)", special.exp1, [(1.4,), (300,)]),
]


def value(expr, point):
    return float(substitute(expr, dict(zip("xac", map(to_expr, point), strict=False))).evalf(17))


@pytest.mark.parametrize(("text", "truth", "points"), CASES)
def test_values(text, truth, points):
    for point in points:
        assert value(to_expr(text), point) == pytest.approx(truth(*point), rel=1e-9, abs=0)


@pytest.mark.parametrize(("text", "truth", "points"), CASES)
def test_derivatives(text, truth, points):
    point, h = points[0], 1e-5
    for index, name in enumerate("xac"[: len(point)]):
        above, below = (truth(*(x + side * (i == index) for i, x in enumerate(point))) for side in (h, -h))
        assert value(to_expr(text).diff(symbol(name)), point) == pytest.approx((above - below) / (2 * h))


def test_sympy_functions_of_the_same_meaning_are_taken():
    x = sympy.Symbol("x")
    assert to_expr(sympy.E1(x) + sympy.uppergamma(x, x)) == to_expr("E1(x) + uppergamma(x, x)")
