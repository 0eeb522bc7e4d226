"""R's distribution functions at large shapes, in both tails, and inside integrands. The truth is mpmath's."""

import mpmath
import numpy as np
import pytest
import sympy

import marginalize as mg
from marginalize.fast import Evaluator
from marginalize.symbolic.building import symbol
from marginalize.symbolic.expressions import to_expr
from marginalize.symbolic.functions import FUNCTIONS

pytestmark = pytest.mark.filterwarnings("error")
mp = mpmath.MPContext()
mp.dps = 30


def value(expr, log=False, **at):
    found, pending = Evaluator(to_expr(expr), log=log)({name: np.array(float(x)) for name, x in at.items()})
    assert not len(pending)
    return found


def poisson_cdf(k, mean):
    term = total = mp.exp(-mp.mpf(mean))
    for count in range(1, k + 1):
        term *= mp.mpf(mean) / count
        total += term
    return total


def binomial_cdf(k, n, p):
    term = total = (1 - mp.mpf(p)) ** n
    for count in range(k):
        term *= mp.mpf(n - count) / (count + 1) * p / (1 - mp.mpf(p))
        total += term
    return total


@pytest.mark.parametrize("mean", [24_800, 25_100, 29_000, 60_000])
def test_a_poisson_distribution_function_at_a_large_count(mean):
    want = poisson_cdf(25_000, mean)
    assert value("1 - pgamma(x, k + 1)", x=mean, k=25_000) == pytest.approx(float(want), rel=1e-13, abs=0)
    assert value("1 - pgamma(x, k + 1)", True, x=mean, k=25_000) == pytest.approx(
        float(mp.log(want)), rel=1e-13
    )


@pytest.mark.parametrize("p", [0.29, 0.305, 0.42])
def test_a_binomial_distribution_function_at_many_trials(p):
    want = float(binomial_cdf(3000, 10_000, p))
    assert value("1 - pbeta(p, k + 1, 10000 - k)", p=p, k=3000) == pytest.approx(want, rel=1e-13, abs=0)


@pytest.mark.parametrize("t", [-30, -2, 0, 1e-3, 5])
def test_the_t_law_at_many_degrees_of_freedom(t):
    df = mp.mpf(10) ** 7
    constant = mp.exp(mp.loggamma((df + 1) / 2) - mp.loggamma(df / 2)) / mp.sqrt(df * mp.pi)
    height = lambda z: (1 + z * z / df) ** (-(df + 1) / 2)  # noqa: E731
    want = constant * height(t) * mp.quad(lambda s: height(t - s) / height(t), [0, 0.1, 0.5, 2, 5, 10, 20])
    assert value("pt(t, df)", t=t, df=1e7) == pytest.approx(float(want), rel=1e-13, abs=0)


@pytest.mark.parametrize(
    ("text", "x", "want"),
    [
        ("pgamma(x, 2) + pbeta(x, 2, 3)", -1, 0),
        ("pbeta(x, 2, 3) + 1 - pgamma(-x, 2)", 1, 2),
        ("Phi(-qnorm(1 - x))", 1e-30, 1e-30),
        ("Phi(-qnorm(expit(x)))", 50, mp.exp(-50)),
        ("qnorm(x)", 0.5 + 2.0**-40, mp.sqrt(2 * mp.pi) * 2.0**-40),
        ("exp(x)*E1(x)", 2000, mp.exp(2000) * mp.e1(2000)),
        ("uppergamma(-5/2, x)", 0.3, mp.gammainc(-2.5, 0.3)),
        ("uppergamma(5/2, x)", 40, mp.gammainc(2.5, 40)),
    ],
)
def test_edges_and_tails(text, x, want):
    assert value(text, x=x) == pytest.approx(float(want), rel=1e-13, abs=0)


@pytest.mark.parametrize(
    ("text", "function"),
    [
        ("1 - pgamma(exp(x + b), 201)", lambda z: mp.gammainc(201, mp.exp(5 + z), regularized=True)),
        ("pgamma(x, exp(b))", lambda z: mp.gammainc(mp.exp(z), 0, 5, regularized=True)),
        ("pbeta(expit(b), 30, x)", lambda z: mp.betainc(30, 5, 0, 1 / (1 + mp.exp(-z)), regularized=True)),
        ("pt(x + b, 1)", lambda z: 0.5 + mp.atan(5 + z) / mp.pi),
        ("E1(x*exp(b))", lambda z: mp.e1(5 * mp.exp(z))),
        ("Phi(qnorm(expit(x + b)))", lambda z: 1 / (1 + mp.exp(-5 - z))),
    ],
)
def test_inside_an_integrand(text, function):
    with mp.workdps(18):
        want = mp.fsum(function(z) * mp.npdf(z, 0, 0.5) for z in mp.linspace(-5, 5, 321)) / 32
    node = mg.Expectation(to_expr(text), mg.Normal("b", sd=0.5))
    assert value(node, x=5) == pytest.approx(float(want), rel=1e-13, abs=0)


@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda function: function.__name__)
def test_every_function_has_a_row(function):
    x, third = symbol("x"), sympy.Rational(1, 3)
    special = {
        sympy.Piecewise: [(x, x > 0), (0, True)],
        sympy.hyper: [[third], [2], x],
        sympy.polygamma: [1, x],
        sympy.zeta: [x + 1],
        sympy.Max: [x, third],
        sympy.Min: [x, third],
    }
    expr = function(*(special.get(function) or [x, third, third][: min(function.nargs)]))
    want = float(expr.subs(x, sympy.Rational(5, 8)).evalf(20))
    assert value(expr, x=0.625) == pytest.approx(want, rel=1e-13, abs=0)


@pytest.mark.parametrize("count", [0, 9])
def test_a_ratio_of_gamma_functions_whose_argument_takes_any_size(count):
    node = mg.Expectation(to_expr("gamma(exp(b) + x)/gamma(exp(b))*exp(-exp(b))"), mg.Normal("b", sd=1))
    want = (
        mp.fsum(mp.rf(mp.exp(z), count) * mp.exp(-mp.exp(z)) * mp.npdf(z) for z in mp.linspace(-10, 6, 257))
        / 16
    )
    assert value(node, x=count) == pytest.approx(float(want), rel=1e-13, abs=0)
