"""Each operation's running error bound covers its true error, in both number types. The truth is mpmath's."""

from fractions import Fraction

import mpmath
import numpy as np
import pytest
import sympy

from marginalize.fast.arithmetic.balls import DOUBLE, EXTENDED, error_of
from marginalize.fast.arithmetic.extended import is_extended, size
from marginalize.fast.arithmetic.intervals import Roughness
from marginalize.fast.expressions import functions as own
from marginalize.fast.expressions.tape import Tape
from marginalize.symbolic.functions import E1, OwenT, Phi, expit, pgamma, phi, pt, upper_pgamma

mp = mpmath.MPContext()
mp.dps = 50
x, y = sympy.symbols("x y", real=True)
SIZE = 120


def softplus(z):
    return mp.log1p(mp.exp(z))


def owen(h, a):
    cuts = sorted(
        {0, a, *(c / abs(h) for c in (1, 3, 6, 12) if c / abs(h) < a), *(c for c in (1, 4, 16) if c < a)}
    )
    with mp.workdps(27):
        area = mp.quad(lambda t: mp.exp(-h * h * t * t / 2) / (1 + t * t), cuts, method="gauss-legendre")
    return area * mp.exp(-h * h / 2) / (2 * mp.pi)


def log_tail(tail, other):
    return mp.log(tail) if tail < 0.5 else mp.log1p(-other)


def lower_gamma(z, a):
    return mp.gammainc(a, 0, z, regularized=True)


def upper_gamma(z, a):
    return mp.gammainc(a, z, regularized=True)


def beta(z, a, b):
    return mp.betainc(a, b, 0, z, regularized=True)


def student(t, df):
    tail = beta(df / (df + t * t), df / 2, 0.5) / 2
    return tail if t < 0 else 1 - tail


def probit_of_logit(z):
    start = -mp.sqrt(2 * abs(z)) if abs(z) > 2 else -abs(z) / 2
    return -mp.sign(z) * mp.findroot(lambda q: mp.log(mp.ncdf(q)) + softplus(abs(z)), start)


def log_rising(u, n):
    with mp.workdps(130):
        return mp.loggamma(mp.exp(u) + n) - mp.loggamma(mp.exp(u))


def decades(low, high):
    return lambda rng: 10 ** rng.uniform(low, high, SIZE)


def line(top):
    return lambda rng: (
        rng.choice([-1, 1], SIZE)
        * np.append(rng.uniform(0, top, SIZE // 2), 10 ** rng.uniform(-6, np.log10(top), SIZE // 2))
    )


def above(low, top):
    return lambda rng: low + abs(line(top)(rng))


CASES = {
    sympy.exp(x): (mp.exp, line(800)),
    own.expm1(x): (mp.expm1, line(50)),
    own.log1p(x): (mp.log1p, line(0.99)),
    sympy.log(x): (mp.log, above(0, 3)),
    expit(x): (lambda z: 1 / (1 + mp.exp(-z)), line(60)),
    own.softplus(x): (softplus, line(60)),
    own.log_softplus(x): (lambda z: mp.log(softplus(z)), line(90)),
    own.log_cloglog(x): (lambda z: mp.log1p(-mp.exp(-mp.exp(z))), line(8)),
    Phi(x): (mp.ncdf, line(40)),
    phi(x): (mp.npdf, line(40)),
    own.log_Phi(x): (lambda z: mp.log1p(-mp.ncdf(-z)) if z > 0 else mp.log(mp.ncdf(z)), line(45)),
    sympy.erf(x): (mp.erf, line(6)),
    sympy.erfinv(x): (mp.erfinv, line(0.99)),
    sympy.tanh(x): (mp.tanh, line(25)),
    sympy.sinh(x): (mp.sinh, line(25)),
    sympy.cosh(x): (mp.cosh, line(25)),
    sympy.asinh(x): (mp.asinh, line(25)),
    sympy.atanh(x): (mp.atanh, line(0.99)),
    sympy.atan(x): (mp.atan, line(25)),
    sympy.asin(x): (mp.asin, line(0.99)),
    sympy.acos(x): (mp.acos, line(0.99)),
    sympy.sin(x): (mp.sin, line(100)),
    sympy.cos(x): (mp.cos, line(100)),
    sympy.gamma(x): (mp.gamma, above(0, 165)),
    sympy.loggamma(x): (mp.loggamma, above(0, 300)),
    sympy.polygamma(0, x): (mp.digamma, above(0, 30)),
    sympy.polygamma(2, x): (lambda z: mp.psi(2, z), above(0, 30)),
    sympy.zeta(x): (mp.zeta, above(1, 30)),
    sympy.hyper([sympy.S.Half], [3], x): (lambda z: mp.hyp1f1(0.5, 3, z), line(30)),
    sympy.hyper([-1 / sympy.S(2), 2], [3], x): (lambda z: mp.hyp2f1(-0.5, 2, 3, z), line(0.8)),
    x**y: (mp.power, above(0, 9), line(30)),
    x**7 / y - sympy.sqrt(y): (lambda a, b: a**7 / b - mp.sqrt(b), line(3), above(0, 9)),
    own.atan2(x, y): (mp.atan2, line(9), line(9)),
    own.logaddexp(x, y): (lambda a, b: mp.log(mp.exp(a) + mp.exp(b)), line(40), line(40)),
    sympy.Max(x, y): (max, line(9), line(9)),
    pgamma(x, y): (lower_gamma, decades(-3, 2.5), decades(-2, 2)),
    upper_pgamma(x, y): (upper_gamma, decades(-3, 2.5), decades(-2, 2)),
    own.log_pgamma(x, y): (
        lambda *a: log_tail(lower_gamma(*a), upper_gamma(*a)),
        decades(-60, 2),
        decades(-1, 2),
    ),
    own.log_upper_pgamma(x, y): (
        lambda *a: log_tail(upper_gamma(*a), lower_gamma(*a)),
        decades(0, 4),
        decades(0, 2),
    ),
    own.beta_cdf(x, 1 - x, y, 3): (lambda z, a: beta(z, a, 3), above(0, 0.99), decades(-2, 2)),
    own.log_beta_cdf(x, 1 - x, 70, y): (
        lambda z, b: log_tail(beta(z, 70, b), beta(1 - z, b, 70)),
        above(0, 0.99),
        decades(-2, 2),
    ),
    pt(x, y): (student, line(40), decades(-1, 2.5)),
    E1(x): (mp.e1, decades(-5, 2.8)),
    own.log_rising_of_exp(x, y): (log_rising, line(150), lambda rng: np.rint(decades(-1, 3)(rng)) / 2),
    own.log_Phi_between(x, y): (
        lambda c, h: log_tail(mp.ncdf(h - abs(c)) - mp.ncdf(-h - abs(c)), mp.ncdf(c - h) + mp.ncdf(-c - h)),
        line(60),
        decades(-3, 1),
    ),
    own.logit(x): (lambda p: mp.log(p / (1 - p)), above(0, 0.99)),
    own.probit_of_logit(x): (probit_of_logit, line(900)),
    OwenT(x, y): (owen, line(30), above(0, 20)),
}


def exact(number):
    if is_extended(number):
        return exact(number.head) + exact(number.tail)
    ratio = Fraction(*number.as_integer_ratio())
    return mp.mpf(ratio.numerator) / ratio.denominator


@pytest.mark.parametrize("expr", CASES, ids=str)
@pytest.mark.parametrize("moved", [0, 1000], ids=["exact", "inexact"])
def test_the_bound_covers_the_error(expr, moved):
    truth, *draws = CASES[expr]
    rng = np.random.default_rng(1)
    arguments = [draw(rng) for draw in draws]
    wanted = [truth(*map(mp.mpf, point)) for point in zip(*arguments, strict=True)]
    tape = Tape([x, y][: len(draws)], [expr])
    for at in (DOUBLE, EXTENDED):
        given = [at.number(a) for a in arguments]
        inputs = [(a + a * (moved * at.unit), (moved + 1) * size(a) if moved else None) for a in given]
        with np.errstate(all="ignore"):
            (ball,) = tape.balls(at, inputs)
        finite = np.isfinite(size(ball[0]) + error_of(ball))
        assert finite.mean() > 0.9
        for i in np.flatnonzero(finite):
            bound = exact(np.broadcast_to(error_of(ball), SIZE)[i]) * at.unit
            assert abs(exact(ball[0][i]) - wanted[i]) <= bound, (at.extended, [a[i] for a in arguments])


@pytest.mark.parametrize(
    "expr", [e for e in CASES if all(own.interval for own in Tape([x, y], [e]).operations)], ids=str
)
def test_an_interval_holds_every_value(expr):
    rng = np.random.default_rng(2)
    ends = [np.sort([draw(rng), draw(rng)], axis=0) for draw in CASES[expr][1:]]
    tape = Tape([x, y][: len(ends)], [expr])
    with np.errstate(all="ignore"):
        ((low, high),) = tape.intervals(Roughness(), [tuple(pair) for pair in ends])
        (values,) = tape.values([a + (b - a) * rng.uniform(size=(9, SIZE)) for a, b in ends])
        slack = 1e-12 * np.nan_to_num(abs(values), posinf=0)
    assert ((values >= low - slack) & (values <= high + slack)).all()


def test_phi_on_long_arrays_stays_within_its_bound():
    z = np.random.default_rng(3).uniform(-14, 10, 2500)
    ((values, errors),) = Tape([x], [Phi(x)]).balls(DOUBLE, [(z, None)])
    for point, value, error in zip(z, values, errors, strict=True):
        assert abs(value - mp.ncdf(point)) <= error * DOUBLE.unit
