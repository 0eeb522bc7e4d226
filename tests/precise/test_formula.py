"""Closed forms, statements and results."""

import pickle
from fractions import Fraction

import mpmath
import pytest
import sympy

from marginalize.errors import AccuracyError, UndefinedError
from marginalize.precise import Formula, Statement
from marginalize.symbolic.conditions import PositiveSemidefinite
from marginalize.symbolic.expressions import to_expr

mp = mpmath.MPContext()
mp.dps = 80
x, y = to_expr("x"), to_expr("y")
THIRD = mp.mpf(1) / 3


def value(text, at, digits=40):
    return Formula(to_expr(text)).reference({"x": Fraction(at)}, digits)


@pytest.mark.parametrize(
    ("text", "at", "expected"),
    [
        ("1 - exp(-exp(x))", -700, mp.exp(-700)),
        ("1 - Phi(x)", 700, mp.ncdf(-700)),
        ("exp(-exp(x))", 50, mp.exp(-mp.exp(50))),
        ("1 - exp(-exp(x))", 10**6, mp.one),
        ("cosh(x) - 1 - x**2/2", "1e-100", mp.mpf("1e-400") / 24),
        ("log(expit(x))", 700, -mp.exp(-700)),
        ("sin(x)", 10**30, mp.sin(10**30)),
        ("x**(1/3) + x**pi", "1/3", mp.cbrt(THIRD) + THIRD**mp.pi),
        ("gamma(x)*zeta(x)/besselk(x, 2)", "1/3", mp.gamma(THIRD) * mp.zeta(THIRD) / mp.besselk(THIRD, 2)),
        ("gamma(x)", Fraction(-3) + Fraction(1, 10**90), -(mp.mpf(10) ** 90) / 6),
        ("erfinv(x) + polygamma(1, x)", "1/3", mp.erfinv(THIRD) + mp.psi(1, THIRD)),
        ("Max(x, 1/4) + Heaviside(x - 1/3) + Abs(-x)", "1/3", 2 * THIRD + 0.5),
        ("Piecewise((log(x), x > 0), (2, True))", -1, mp.mpf(2)),
    ],
)
def test_closed_forms_keep_their_digits(text, at, expected):
    got = value(text, at)
    assert abs(mp.convert(got.value) - expected) <= mp.convert(got.error) + abs(expected) / 10**55
    assert got.error < abs(expected) / 10**40
    assert (got.method, got.certified) == ("closed form", False)


@pytest.mark.parametrize("text", ["3*x - 1", "exp(x)*(3*x - 1)", "Phi(3*x - 1) - 1/2", "sin(3*pi*x)"])
def test_exact_zeros(text):
    assert value(text, "1/3").value == 0


@pytest.mark.parametrize("text", ["1/(3*x - 1)", "log(-x)", "sqrt(-x)", "gamma(-3*x)", "asin(4*x)"])
def test_poles_and_complex_values_are_undefined(text):
    with pytest.raises(UndefinedError):
        value(text, "1/3")


def test_what_has_no_value_is_refused():
    with pytest.raises(AccuracyError, match="derivative of a step"):
        Formula(sympy.DiracDelta(x)).reference({"x": Fraction(1)}, 5)
    with pytest.raises(AccuracyError, match="too large"):
        value("exp(exp(x))", 10**6)


def test_a_reference_prints_and_pickles_all_its_digits():
    result = value("sqrt(x)", 2, 25)
    assert str(result) == "1.414213562373095048801689"
    assert pickle.loads(pickle.dumps(result)) == result
    assert (float(result), f"{result:.2f}") == (2**0.5, "1.41")


@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        (3 * x >= 1, True),
        (3 * x > 1, False),
        (sympy.And(x > 0, sympy.Or(y < 0, sympy.Ne(y, 2))), False),
        (sympy.Not(sympy.And(x > 0, y < 0)), True),
        (sympy.exp(x / 10**200) > 1, True),
        (sympy.sqrt(y) * sympy.sqrt(4 * y + 6 * x - 2) >= 4, True),
        (x < sympy.oo, True),
        (PositiveSemidefinite(sympy.Tuple((x, y), (y, 12))), True),
        (PositiveSemidefinite(sympy.Tuple((x, y), (y, 12 - x / 10**50))), False),
        (PositiveSemidefinite(sympy.Tuple((3 * x - 1, y), (y, 12))), False),
        (PositiveSemidefinite(sympy.Tuple((y, sympy.sqrt(x * y)), (sympy.sqrt(x * y), x))), True),
    ],
)
def test_statements_are_decided_at_their_boundary(statement, expected):
    assert Statement(statement).holds({"x": Fraction(1, 3), "y": Fraction(2)}) is expected


def test_more_digits_than_python_prints_of_an_integer():
    assert str(Formula(to_expr("exp(-11513)")).reference({}, 4000)).endswith("e-5001")
    with pytest.raises(AccuracyError, match="may be exactly zero"):
        Formula(to_expr("atan(1/2) + atan(1/3) - pi/4")).reference({}, 4000)
