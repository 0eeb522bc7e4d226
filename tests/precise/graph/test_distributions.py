"""R's distribution functions and the incomplete gamma function, in closed forms and in integrands."""

from fractions import Fraction
from importlib.util import find_spec

import mpmath
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import marginalize as mg
from marginalize.errors import UndefinedError
from marginalize.precise import Formula
from marginalize.precise.bounds import function_bounds
from marginalize.precise.bounds.enclosures import Singular, rectangle
from marginalize.precise.bounds.log_concave import Beta, LowerGamma, UpperGamma
from marginalize.symbolic.expressions import to_expr
from marginalize.symbolic.nodes.expectation import Expectation

mp = mpmath.MPContext()
mp.dps = 60
F = mp.mpf
Z, UNIFORM = mg.Normal("t", sd=1), mg.Uniform("t", low=0, high=1)
MODES = [False, True] if find_spec("flint") else [False]
BOTH = pytest.mark.parametrize("certify", MODES)
seeded = settings(derandomize=True, deadline=None, max_examples=60, database=None)


def assert_right(expr, expected, certify, digits=30, **point):
    got = Formula(expr, certify).reference({name: Fraction(x) for name, x in point.items()}, digits)
    assert abs(mp.convert(got.value) - expected) <= mp.convert(got.error) + abs(expected) / 10 ** (digits + 5)
    assert got.error <= abs(expected) / 10**digits


def poisson_cdf(k, mean):
    term = mp.exp(k * mp.log(mean) - mean - mp.loggamma(k + 1))
    return term + mp.fsum(term := term * j / mean for j in range(k, max(k - 4000, 0), -1))


def binomial_cdf(k, n, p):
    term = mp.binomial(n, k) * p**k * (1 - p) ** (n - k)
    return term + mp.fsum(term := term * j * (1 - p) / ((n - j + 1) * p) for j in range(k, 0, -1))


def t_tail(x, df):
    def log_density(t):
        return -(df + 1) / F(2) * mp.log1p(t * t / df)

    area = mp.quad(lambda s: mp.exp(log_density(x + s / x) - log_density(F(x))), [0, 4, 20, 60, 150]) / x
    return area * mp.exp(log_density(F(x))) / mp.sqrt(df) / mp.beta(0.5, F(df) / 2)


@BOTH
@pytest.mark.parametrize(
    ("text", "x", "expected"),
    [
        ("1 - pgamma(x, 25001)", 25100, lambda: poisson_cdf(25000, F(25100))),
        ("1 - pgamma(x, 25001)", 24900, lambda: poisson_cdf(25000, F(24900))),
        ("1 - pgamma(exp(x), 1/2)", 4, lambda: mp.erfc(mp.exp(2))),
        ("log(pgamma(x, 1))", 9000, lambda: -mp.exp(-9000)),
        ("log(1 - pgamma(x, 1))", "1e-2000", lambda: -F("1e-2000")),
        ("1 + pgamma(x, 2) + pbeta(x, 2, 3) + pbeta(-x, 2, 3)", -1, lambda: F(2)),
        ("pbeta(1 - x, 7000, 3001)", "0.31", lambda: binomial_cdf(3000, 10000, F("0.31"))),
        ("1 - pbeta(x, 4, 9997)", "0.01", lambda: binomial_cdf(3, 10000, F("0.01"))),
        ("1 - pbeta(expit(x), 1, 1/2)", 5000, lambda: mp.exp(-2500)),
        ("pt(x, 10**7)", -6, lambda: t_tail(6, 10**7)),
        ("1 - pt(x, 10**7)", 200, lambda: t_tail(200, 10**7)),
        ("pt(x, 1)", -(10**40), lambda: mp.acot(10**40) / mp.pi),
        ("qnorm(x)", "0.975", lambda: mp.sqrt(2) * mp.erfinv(F("0.95"))),
        ("qnorm(x + 1/2)", "1e-50", lambda: mp.sqrt(2) * mp.erfinv(F("2e-50"))),
        ("qnorm(1 - Phi(x)*(sin(x)**2 + cos(x)**2))", -300, lambda: F(300)),
        ("uppergamma(-3/2, x) + E1(x)", 2, lambda: mp.gammainc(-1.5, 2) + mp.e1(2)),
    ],
)
def test_closed_forms(text, x, expected, certify):
    assert_right(to_expr(text), expected(), certify, x=x)


SHAPES = st.floats(-3, 3).map(lambda x: 10**x)


@seeded
@given(SHAPES, SHAPES, st.floats(-12, 7), st.sampled_from(MODES))
def test_both_tails_agree_with_mpmath(a, b, u, certify):
    x, p = mp.exp(u), 1 / (1 + mp.exp(-u))
    for text, expected in [
        ("pgamma(exp(u), a)", mp.gammainc(a, 0, x, regularized=True)),
        ("1 - pgamma(exp(u), a)", mp.gammainc(a, x, mp.inf, regularized=True)),
        ("pbeta(expit(u), a, b)", mp.betainc(a, b, 0, p, regularized=True)),
        ("1 - pbeta(expit(u), a, b)", mp.betainc(b, a, 0, 1 - p, regularized=True)),
    ]:
        assert_right(to_expr(text), expected, certify, 20, a=a, b=b, u=u)


@pytest.mark.parametrize("text", ["qnorm(x)", "qnorm(x + 1)", "pgamma(1, x)", "pbeta(1/2, 1, x)", "pt(1, x)"])
def test_outside_the_domain_is_undefined(text):
    with pytest.raises(UndefinedError):
        Formula(to_expr(text)).reference({"x": Fraction(0)}, 10)


@settings(seeded, max_examples=200)
@given(
    st.floats(-4, 5),
    st.floats(-4, 5),
    st.floats(-6, 6),
    st.sampled_from([0.001, 0.1, 1.0]),
    st.sampled_from([0.0, 0.01, 0.2, 1.2]),
    st.sampled_from([0.0, 0.0, 0.3]),
)
def test_the_bounds_hold_the_values(log_a, log_b, u, radius, height, turn):
    z = rectangle(u - radius, u + radius, height)
    a, b = (function_bounds.exp(rectangle(x, x, y)) for x, y in ((log_a, turn), (log_b, 0)))
    first, second = mp.exp(mp.mpc(log_a, turn)), mp.exp(log_b)
    for law, shapes, true in [
        (LowerGamma(), [a], lambda v: mp.gammainc(first, 0, mp.exp(v), regularized=True)),
        (UpperGamma(), [a], lambda v: mp.gammainc(first, mp.exp(-v), mp.inf, regularized=True)),
        (Beta(), [a, b], lambda v: mp.betainc(first, second, 0, 1 / (1 + mp.exp(-v)), regularized=True)),
    ]:
        found = law.bound(z, shapes)
        with mp.workdps(20):
            for value in (true(mp.mpc(u + k * radius, k * height)) for k in (-1, 1)):
                assert found.floor <= mp.log(abs(value)) <= found.ceiling
                assert not found.sign or abs(mp.arg(value)) <= found.angle + 1e-15


@seeded
@given(st.floats(-9, 9), st.sampled_from([0.0, 0.05, 0.5]))
def test_the_bound_on_qnorm_holds_its_values(x, y):
    z = mp.mpc(x, y / (1 + abs(x)))
    u = mp.log(mp.erfc(-z / mp.sqrt(2)) / mp.erfc(z / mp.sqrt(2)))
    try:
        found = function_bounds.quantile_of_logit(rectangle(float(u.real), float(u.real), abs(float(u.imag))))
    except Singular:
        return
    assert found.low - 1e-50 <= x <= found.high + 1e-50
    assert z.imag <= found.imag + 1e-50


def over_normal(f, cuts):
    with mp.workdps(22):
        return mp.quad(lambda t: f(t) * mp.npdf(t), cuts)


@BOTH
@pytest.mark.parametrize(
    ("text", "law", "expected"),
    [
        # A distribution function of its own variable is uniform.
        ("pgamma(t, 7/2)**2", mg.Gamma("t", shape=3.5), lambda: F(1) / 3),
        ("log(pgamma(exp(t), 300))", mg.LogGamma("t", shape=300), lambda: F(-1)),
        ("log(1 - pgamma(exp(t), 25000))", mg.LogGamma("t", shape=25000), lambda: F(-1)),
        ("log(pbeta(t, 2/3, 5))", mg.Beta("t", a="2/3", b=5), lambda: F(-1)),
        ("log(1 - pt(t, 3))", mg.StudentT("t", df=3), lambda: F(-1)),
        ("exp(qnorm(t))", UNIFORM, lambda: mp.exp(0.5)),
        ("Heaviside(qnorm(t) - 1)", UNIFORM, lambda: mp.ncdf(-1)),
        ("qnorm(expit(t))**2", mg.Logistic("t"), lambda: F(1)),
        # Mixed over these laws, a Poisson count is geometric and a binomial one is uniform.
        ("1 - pgamma(t, 501)", mg.Gamma("t", shape=1, scale=400), lambda: 1 - (F(400) / 401) ** 501),
        ("pbeta(expit(-t), 7000, 3001)", mg.Logistic("t"), lambda: F(3001) / 10001),
        ("pbeta(1/3, t, 1)", mg.Gamma("t", shape=2), lambda: (1 + mp.log(3)) ** -2),
        ("pbeta(1/3, exp(t), 1)", Z, lambda: over_normal(lambda t: 3 ** -mp.exp(t), [-11, -3, 0, 2, 5])),
        ("pt(1 + t, 10**7) + pt(t - 1, 10**7)", Z, lambda: F(1)),
        ("log(1 - pgamma(exp(t), 1))", Z, lambda: -mp.exp(0.5)),
        ("E1(t)", mg.Gamma("t", shape=1), lambda: mp.log(2)),
        ("uppergamma(-1/2, t)", mg.Gamma("t", shape=1), lambda: 2 * mp.sqrt(mp.pi) * (mp.sqrt(2) - 1)),
        ("uppergamma(3/2, t)", mg.Gamma("t", shape=1), lambda: mp.gamma(1.5) * (1 - F(2) ** -1.5)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_integrands(text, law, expected, certify):
    assert_right(Expectation(to_expr(text), law), expected(), certify, 12)
