"""Every function gives a value or a refusal by name, and one short row is enough for closed forms."""

from fractions import Fraction
from importlib.util import find_spec

import mpmath
import pytest
import sympy

import marginalize as mg
from marginalize.precise import Formula
from marginalize.precise.functions import TABLE, Function
from marginalize.symbolic.expressions import to_expr
from marginalize.symbolic.functions import FUNCTIONS
from marginalize.symbolic.nodes.expectation import Expectation

BOTH = pytest.mark.parametrize("certify", [False, True] if find_spec("flint") else [False])
x, THIRD = to_expr("x"), sympy.Rational(1, 3)
NARROW = mg.Uniform("x", low="0.399", high="0.401")
CALLS = {
    sympy.Piecewise: sympy.Piecewise((x**2, x > 0), (1, True)),
    sympy.hyper: sympy.hyper([THIRD, 2], [sympy.Rational(7, 2)], x),
    sympy.polygamma: sympy.polygamma(1, x),
    sympy.zeta: sympy.zeta(2 + x),
    sympy.Heaviside: sympy.Heaviside(x),
    sympy.Max: sympy.Max(x, THIRD),
    sympy.Min: sympy.Min(x, 2),
    sympy.besselk: sympy.besselk(THIRD, x),
    sympy.beta: sympy.beta(x, THIRD),
}


def call(function):
    return CALLS[function] if function in CALLS else function(x, *[THIRD] * (min(function.nargs) - 1))


@BOTH
@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda function: function.__name__)
def test_every_function(function, certify):
    expr = call(function)
    expected = float(expr.subs(x, sympy.Rational(2, 5)).evalf(20))
    assert float(Formula(expr, certify).reference({"x": Fraction(2, 5)}, 17)) == pytest.approx(
        expected, 1e-15
    )
    try:
        mean = Formula(Expectation(expr, NARROW), certify).reference({}, 6)
    except mg.AccuracyError as error:
        assert function.__name__ in str(error)
    else:
        assert float(mean) == pytest.approx(expected, 1e-4)


@BOTH
def test_adding_a_function(certify, monkeypatch):
    point, expr = {"x": Fraction(1, 2)}, sympy.Si(x)
    monkeypatch.setitem(FUNCTIONS, sympy.Si, FUNCTIONS[sympy.tan])
    with pytest.raises(mg.AccuracyError, match="no numerical value for Si"):
        Formula(expr, certify).reference(point, 15)
    monkeypatch.setitem(TABLE, "Si", Function("Si", "si", "si"))
    assert float(Formula(expr, certify).reference(point, 17)) == pytest.approx(float(mpmath.si(0.5)), 1e-15)
    with pytest.raises(mg.AccuracyError, match="cannot bound Si"):
        Formula(Expectation(expr, NARROW), certify).reference({}, 15)
