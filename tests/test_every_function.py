"""Each function of the table, through each back end: the right value, or a refusal that names it."""

import importlib.util
import re

import mpmath
import pytest
import scipy.special
import sympy

import marginalize as mg
from marginalize.symbolic.building import symbol
from marginalize.symbolic.functions import FUNCTIONS

X, B = symbol("x"), symbol("b")
THIRD, POINT = sympy.Rational(1, 3), {"x": 0.375}
SPECIAL_CALLS = {
    "OwenT": lambda f, x: f(x, THIRD),
    "Phi2": lambda f, x: f(x, 1, THIRD),
    "pgamma": lambda f, x: f(x, 7 * THIRD),
    "pbeta": lambda f, x: f(x, 7 * THIRD, 4 * THIRD),
    "pt": lambda f, x: f(x, 7 * THIRD),
    "uppergamma": lambda f, x: f(THIRD, x),
    "Max": lambda f, x: f(x, THIRD),
    "Min": lambda f, x: f(x, THIRD),
    "Piecewise": lambda f, x: f((x, x > THIRD), (2, True)),
    "polygamma": lambda f, x: f(1, x),
    "binomial": lambda f, x: f(4 + x, THIRD),
    "beta": lambda f, x: f(x, THIRD),
    "zeta": lambda f, x: f(2 + x),
    "besselk": lambda f, x: f(THIRD, x),
    "hyper": lambda f, x: f([THIRD], [7 * THIRD], x),
}
PATHS = {
    "reference": lambda d: d.reference(POINT, 20),
    "evaluate": lambda d: d.evaluate(POINT),
    "python": lambda d: run(d.code("python", name="f", over={"x": (0.37, 0.38)}, rtol=1e-11)),
}
if importlib.util.find_spec("flint"):
    PATHS["certify"] = lambda d: d.reference(POINT, 20, certify=True)


def run(source):
    names = {}
    exec(source, names)
    return names["f"](POINT["x"])


def call(function, x):
    return SPECIAL_CALLS.get(function.__name__, lambda f, x: f(x))(function, x)


def value(expr, x):
    return float(expr.subs(X, sympy.Rational(float(x))).evalf(20))


def assert_right_or_named(compute, truth, function, rel=1e-10):
    try:
        found = float(compute())
    except (mg.AccuracyError, mg.ModelError) as error:
        assert re.search(rf"\b{function.__name__}\b", str(error))
    else:
        assert found == pytest.approx(truth, rel=rel)


@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda function: function.__name__)
def test_in_a_closed_form(function):
    formula = call(function, X)
    derivation = mg.expect(formula + B, mg.Normal("b", sd=1))
    for path in PATHS.values():
        assert_right_or_named(lambda path=path: path(derivation), value(formula, POINT["x"]), function)
    slope = mpmath.diff(lambda x: value(formula, x), POINT["x"], h=2.0**-17)
    assert_right_or_named(lambda: derivation.diff("x").evaluate(POINT), slope, function, 1e-7)
    assert "$" not in derivation.latex("inline")
    assert str(derivation)


@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda function: function.__name__)
def test_in_an_integrand(function):
    formula = call(function, X)
    # The argument stays within 0.35 to 0.40, away from the kinks at 1/3, so a short Gauss rule is exact.
    derivation = mg.expect(
        call(function, X + sympy.sin(B) / 40) * mg.expit(B), mg.Uniform("b", low=0, high=1)
    )
    rule = zip(*scipy.special.roots_sh_legendre(10), strict=True)
    truth = sum(
        w * value(formula, POINT["x"] + mpmath.fp.sin(b) / 40) / (1 + mpmath.fp.exp(-b)) for b, w in rule
    )
    for name, path in PATHS.items():
        if name != "python":  # generated code takes normal effects only
            assert_right_or_named(lambda path=path: path(derivation), truth, function)
