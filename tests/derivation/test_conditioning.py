"""Expectations given an event or a likelihood."""

import pickle

import mpmath
import numpy as np
import pytest
import sympy
from scipy import stats

import marginalize as mg

NORMAL, UNIFORM = mg.Normal("b", sd="s"), mg.Uniform("u", low=0, high=1)
b, c = sympy.symbols("b c")


@pytest.mark.parametrize("event", ["b > c", "c <= b", b > c, sympy.Heaviside(b - c, 0), "3*(b > c)"])
def test_a_truncated_mean_keeps_its_digits_far_out(event):
    cuts = np.array([-3, 0.5, 80, 2000])
    with mpmath.workdps(40):
        expected = [float(2 * mpmath.npdf(x / 2) / mpmath.ncdf(-x / 2)) for x in cuts]
    found = mg.expect("b", NORMAL, given=event)
    assert found.evaluate({"c": cuts, "s": 2}) == pytest.approx(expected, rel=1e-12)


def test_an_interval_gives_the_printed_formula():
    found = mg.expect("b", NORMAL, given="(b > c) & (b < d)")
    assert not found.expr.has(sympy.Min, sympy.Max, sympy.Piecewise)
    point = {"c": -1, "d": 3, "s": 2}
    assert pickle.loads(pickle.dumps(found)).evaluate(point) == pytest.approx(
        stats.truncnorm.mean(-0.5, 1.5, 0, 2)
    )
    assert found.verify(point) and found.reference(point, 20, certify=False).digits == 20


def test_the_integrand_need_not_be_real_outside_the_event():
    found = mg.expect("log(b)", NORMAL, given="b > 0").evaluate({"s": 3})
    assert found == pytest.approx(np.log(3) - (np.euler_gamma + np.log(2)) / 2, rel=1e-12)


def test_a_likelihood_gives_the_conjugate_posterior():
    found = mg.expect("b", NORMAL, given="phi((y - b)/e)/e")
    assert found.evaluate({"s": 2, "e": 1, "y": 5}) == pytest.approx(4, rel=1e-13)
    assert found.diff("y").evaluate({"s": 2, "e": 1, "y": 5}) == pytest.approx(0.8, rel=1e-13)


@pytest.mark.parametrize(
    ("integrand", "law", "given", "point", "message"),
    [
        ("u", UNIFORM, "u > 2", {}, "probability zero"),
        ("1", UNIFORM, "u > c", {"c": 1}, "probability zero"),
        ("b", NORMAL, "b == 1", {"s": 1}, "probability zero"),
        ("b", NORMAL, "b > 1", {"s": 0}, "probability zero"),
        ("b", NORMAL, "b^2 + expit(b) < c", {"s": 1, "c": -1}, "probability zero"),
        ("b", NORMAL, "k*expit(b)", {"s": 1, "k": 0}, "probability zero"),
        ("b", NORMAL, "(x > 1)*expit(b)", {"s": 1, "x": 0}, "probability zero"),
        ("b", NORMAL, "(dose == 0.3)*Phi(b)", {"s": 1, "dose": 0.2}, "probability zero"),
        ("b", NORMAL, "k*(b > 0)*expit(b)", {"s": 1, "k": 0}, "probability zero"),
        ("b", NORMAL, "k*expit(b)", {"s": 1, "k": -1}, "negative"),
        ("b", NORMAL, "b + 30", {"s": 1}, "negative"),
        ("u", UNIFORM, "1 + a*u", {"a": -1.5}, "negative"),
        ("b", NORMAL, "Phi(d - b) - Phi(c - b)", {"s": 1, "c": 1, "d": 0}, "negative"),
        ("b", NORMAL, False, {"s": 1}, "sympy.Eq"),
    ],
)
@pytest.mark.parametrize("method", ["reference", "evaluate"])
def test_what_cannot_be_given_is_refused(integrand, law, given, point, message, method):
    with pytest.raises(mg.ModelError, match=message):
        getattr(mg.expect(integrand, law, given=given), method)(point)


def test_a_weight_whose_form_hides_its_sign_is_checked_at_the_point():
    assert mg.expect("u", UNIFORM, given="1 + a*u").evaluate({"a": -1}) == pytest.approx(1 / 3, rel=1e-13)


def test_an_impossible_case_is_a_condition_and_no_branch():
    mean, names = mg.expect("u", UNIFORM, given="u >= c"), {}
    assert not mean.expr.has(sympy.nan, sympy.zoo) and "NaN" not in mean.latex()
    exec(mean.code("python", name="f"), names)
    np.testing.assert_allclose(names["f"](np.array([-1, 0.5, 1, 2])), [0.5, 0.75, np.nan, np.nan], rtol=1e-13)
    with pytest.raises(mg.ModelError, match="probability zero"):
        mean.evaluate({"c": 2})
