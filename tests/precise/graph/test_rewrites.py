"""Integrands that only a rewrite brings within reach, against mpmath's own quadrature."""

from importlib.util import find_spec

import mpmath
import numpy as np
import pytest
import sympy

import marginalize as mg
from marginalize.precise import Formula
from marginalize.symbolic.expressions import to_expr
from marginalize.symbolic.nodes.expectation import Expectation
from marginalize.symbolic.nodes.row_average import RowAverage
from marginalize.symbolic.nodes.row_table import RowTable

mp = mpmath.MPContext()
mp.dps = 30
Z = mg.Normal("b", sd=1)
BOTH = pytest.mark.parametrize("certify", [False, True] if find_spec("flint") else [False])


def assert_right(expr, expected, certify):
    got = Formula(expr, certify).reference({}, 15)
    assert abs(mp.convert(got.value) - expected) <= mp.convert(got.error) + abs(expected) / 10**20


@BOTH
@pytest.mark.parametrize(
    ("text", "row"),
    [
        ("log(expit(s*(a*b + d)))", lambda s, eta: -mp.log1p(mp.exp(-s * eta))),
        ("log(Phi(s*(a*b + d)))", lambda s, eta: mp.log(mp.ncdf(s * eta))),
        ("(s + 2)*(a*b + d) - exp(a*b + d)", lambda s, eta: (s + 2) * eta - mp.exp(eta)),
    ],
    ids=["logit", "probit", "Poisson"],
)
def test_a_long_cluster(text, row, certify):
    """Each of 30 rows counts 100 times. The peak is so narrow that an even grid over it converges at once."""
    i = np.arange(30)
    columns = {"s": 2.0 * (i * 7 % 10 < 6) - 1, "a": 1 + i % 7 / 8, "d": (i - 15) / 32}
    rows = [tuple(map(mp.mpf, values)) for values in zip(*columns.values(), strict=True)]

    def log_integrand(b):
        return 100 * mp.fsum(row(s, a * b + d) for s, a, d in rows) - b * b / 2

    mode = mp.findroot(lambda b: mp.diff(log_integrand, b), 0.3)
    step = 1 / mp.sqrt(-mp.diff(log_integrand, mode, 2)) / 2
    expected = step * mp.fsum(mp.exp(log_integrand(mode + k * step)) for k in range(-24, 25)) * mp.npdf(0)
    average = RowAverage(to_expr(text), RowTable.merged(columns))
    assert_right(Expectation(sympy.exp(3000 * average), Z), expected, certify)


@BOTH
@pytest.mark.parametrize("count", [1, 40])
def test_a_rising_factorial(count, certify):
    """It is a polynomial in exp(b), whose moments are known."""
    w = sympy.Symbol("w")
    polynomial = sympy.Poly(sympy.prod([w + j for j in range(count)]), w)
    expected = mp.fsum(int(c) * mp.exp(mp.mpf(k * k) / 200) for (k,), c in polynomial.terms())
    assert_right(Expectation(to_expr(f"gamma(exp(b/10) + {count})/gamma(exp(b/10))"), Z), expected, certify)
