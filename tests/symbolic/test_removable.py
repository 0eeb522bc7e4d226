"""Quotients that are 0/0 inside the support, and singular points, in both back ends."""

from fractions import Fraction
from importlib.util import find_spec

import mpmath
import numpy as np
import pytest
import sympy
from scipy.special import exprel

import marginalize as mg
from marginalize.precise import Formula
from marginalize.precise.arithmetic.numbers import midpoint
from marginalize.precise.arithmetic.on_mpmath import OnMpmath
from marginalize.precise.bounds import function_bounds
from marginalize.precise.bounds.enclosures import rectangle
from marginalize.precise.compiler import expectations
from marginalize.symbolic.expressions import to_expr
from marginalize.symbolic.nodes.expectation import Expectation
from marginalize.symbolic.removable import smooth_integrand

ARITHMETICS = [False, True] if find_spec("flint") else [False]
U, V, W = mg.Normal("u", sd=0.6), mg.Normal("v", sd=0.3), mg.Normal("w", sd=0.2)
Z, WEIGHTS = np.polynomial.hermite_e.hermegauss(90)
WEIGHTS = WEIGHTS / WEIGHTS.sum()
KA, KE = "(1.5*exp(u))", "(0.8*exp(v))"


def oral(a, c, t):
    return a * t * np.exp(-np.minimum(a, c) * t) * exprel(-abs(a - c) * t)


def mean(f):
    return WEIGHTS @ f(0.6 * Z[:, None], 0.3 * Z) @ WEIGHTS


def dose(t):
    return lambda u, v: oral(1.5 * np.exp(u), 0.8 * np.exp(v), t)


@pytest.mark.parametrize(
    ("text", "f"),
    [
        (f"{KA}/({KA} - {KE})*(exp(-{KE}*t) - exp(-{KA}*t))", dose(2)),
        (f"{KA}/({KA} - {KE})*exp(-{KE}*t) - {KA}/({KA} - {KE})*exp(-{KA}*t)", dose(2)),
        (f"exp(-{KE}*t)*(1 - exp(-({KA} - {KE})*t))/(1 - {KE}/{KA})", dose(2)),
        (f"({KA}/({KE} - {KA})*(exp(-{KA}*t) - exp(-{KE}*t)))^2", lambda u, v: dose(2)(u, v) ** 2),
        (
            f"{KA}/({KA} - {KE})*({KA}*exp(-{KA}*t) - {KE}*exp(-{KE}*t))",
            lambda u, v: 1.5 * np.exp(u - 3 * np.exp(u)) - 0.8 * np.exp(v) * dose(2)(u, v),
        ),
        ("(exp(t + v)^u - 1)/u", lambda u, v: (2 + v) * exprel(u * (2 + v))),
        ("sin(t*u + v^2)/(t*u + v^2)", lambda u, v: np.sinc((2 * u + v * v) / np.pi)),
    ],
)
def test_two_normal_effects(text, f):
    result, expected = mg.expect(text, U, V), mean(f)
    assert result.evaluate({"t": 2.0}) == pytest.approx(expected, 1e-11)
    for certify in ARITHMETICS:
        assert float(result.reference({"t": 2}, 13, certify)) == pytest.approx(expected, 1e-11)


def test_a_random_volume_costs_no_dimension():
    volume, clearance = "(2*exp(w))", "(1.6*exp(v))"
    text = f"{KA}/({volume}*{KA} - {clearance})*(exp(-{clearance}/{volume}*t) - exp(-{KA}*t))"
    result = mg.expect(text, U, V, W)
    assert [len(node.effects) for node in result.expr.atoms(Expectation)] == [2]
    expected = WEIGHTS @ [mean(lambda u, v, w=w: dose(2)(u, v - w)) / 2 / np.exp(w) for w in 0.2 * Z]
    assert result.evaluate({"t": np.array([0, 2.0])}) == pytest.approx([0, expected], 1e-11)


def test_a_logarithm_over_its_argument():
    result = mg.expect(
        "log(1 + x*y)/(x*y)", mg.Uniform("x", low=-1, high=1), mg.Uniform("y", low=0, high=0.5)
    )
    expected = float(mpmath.polylog(3, 0.5) - mpmath.polylog(3, -0.5))
    assert (result.evaluate(), float(result.reference())) == pytest.approx((expected, expected), 1e-13)


@pytest.mark.parametrize("text", ["(exp(2*u) - exp(v))/(u - v)", "(exp(u) - 2)/u", "sin(u)/(u + v)"])
def test_a_pole_stays(text):
    node = Expectation(to_expr(text), U, V)
    assert smooth_integrand(node) == node.integrand


def test_a_zero_over_zero_beyond_the_doubles_is_no_pole(monkeypatch):
    monkeypatch.setattr(expectations, "smooth_integrand", lambda node: node.integrand)
    text = "(exp(u - exp(u)) - exp(u + v - exp(u + v)))/(exp(v) - 1)"
    node = Expectation(to_expr(text).subs(to_expr("u"), to_expr("u + 900")), U, V)
    with pytest.raises(mg.AccuracyError):
        Formula(node).reference({}, 5)


SQUARE = [mg.Uniform(name, low=-1, high=1) for name in "xy"]
OFF_CENTRE = [mg.Normal("x", mean=1.2, sd=1), mg.Normal("y", mean=-1.6, sd=1)]
SKEW = [mg.Normal(["x", "y"], mean=[1.2, -0.4], cov=[[1, 1], [1, 2]])]


@pytest.mark.parametrize("certify", ARITHMETICS)
@pytest.mark.parametrize(
    ("text", "laws", "value"),
    [
        ("1/sqrt(x^2 + y^2)", SQUARE, 2 * sympy.asinh(1)),
        ("log(x^2 + y^2)", SQUARE, sympy.log(2) - 3 + sympy.pi / 2),
        ("log(x^2 + y^2)", OFF_CENTRE, sympy.log(4) - sympy.Ei(-2)),
        ("1/sqrt(x^2 + (y - x)^2)", SKEW, sympy.sqrt(sympy.pi / 2) * sympy.besseli(0, 1) / sympy.E),
    ],
)
def test_a_singular_point(text, laws, value, certify):
    found = Formula(Expectation(to_expr(text), *laws), certify).reference({}, 14)
    assert float(found) == pytest.approx(float(value), 1e-14)


def test_a_singular_point_that_is_too_strong():
    with pytest.raises(mg.DivergentError):
        Formula(Expectation(to_expr("1/(x^2 + y^2)"), *OFF_CENTRE)).reference({}, 5)


def _holds(z, value):
    is_inside = z.low <= value.real <= z.high and abs(value.imag) <= z.imag
    is_turned = z.sign and abs(mpmath.arg(z.sign * value)) > z.angle
    return is_inside and z.floor <= mpmath.log(abs(value)) <= z.ceiling and not is_turned


@mpmath.workdps(90)
def test_values_and_bounds():
    rng, numbers = np.random.default_rng(0), OnMpmath(150)
    for _ in range(300):
        p = float(rng.normal() * 10 ** rng.uniform(-6, 2.5))
        q = p + float(rng.normal() * 10 ** rng.uniform(-12, 3))
        y, reach = float(rng.choice([0, 0.01, 1, 3]) * rng.random()), 10 ** rng.uniform(-9, 1)
        a, b = (mpmath.mpc(x + reach * rng.uniform(-1, 1), y * rng.uniform(-1, 1)) for x in (p, q))
        boxes = [rectangle(x - reach, x + reach, y) for x in (p, q)]
        assert _holds(function_bounds.exp_slope(*boxes), (mpmath.exp(a) - mpmath.exp(b)) / (a - b))
        assert _holds(function_bounds.sinc(boxes[0]), mpmath.sinc(a))
        ball = numbers.function("exp_slope", Fraction(p), Fraction(q))
        middle, radius = midpoint(ball), mpmath.ldexp(int(ball.r), int(ball.e))
        true = mpmath.exp(p) * mpmath.hyp1f1(1, 2, mpmath.mpf(q) - p)
        assert abs(mpmath.mpf(middle.numerator) / middle.denominator - true) <= radius < true * 1e-40
