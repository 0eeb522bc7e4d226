from fractions import Fraction

import numpy as np
import pytest
import sympy
from hypothesis import given, settings
from hypothesis import strategies as st

import marginalize as mg
from marginalize.symbolic.building import power, substitute, symbol
from marginalize.symbolic.expressions import to_expr
from marginalize.symbolic.numbers import model_number, point_number

x, y = symbol("x"), symbol("y")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("-0.4 + 0.7*x", -sympy.Rational(2, 5) + 7 * x / 10),
        ("-x^2", -(x**2)),
        ("2**-x**2", 2 ** (-(x**2))),
        ("x/y/2", x / (2 * y)),
        ("1e-3*x − 2·y", x / 1000 - 2 * y),
        ("(x > 1)*y", sympy.Piecewise((1, x > 1), (0, True)) * y),
        (
            "Piecewise((x, (x > 0) & (y <= 1)), (0, True))",
            sympy.Piecewise((x, (x > 0) & (y <= 1)), (0, True)),
        ),
        ("plogis(x) + pnorm(y)", mg.expit(x) + mg.Phi(y)),
        ("`age[18–25]` + a.b", symbol("age[18–25]") + symbol("a.b")),
        ("gamma*gamma(x)", symbol("gamma") * sympy.gamma(x)),
    ],
)
def test_reads_what_was_meant(text, expected):
    assert to_expr(text) == expected


@pytest.mark.parametrize("name", ["beta", "gamma", "lambda", "E", "I", "N", "S", "phi", "e", "β", "if"])
def test_names_are_ordinary(name):
    assert to_expr(name) == symbol(name)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("x + * y", "character 5"),
        ("2x", "character 2.*operator"),
        ("(x + 1", r"expected '\)'"),
        ("", "end of the text"),
        ("exb(x)", "did you mean 'exp'"),
        ("__import__('os')", "unknown function"),
        ("(1 | site)", "random effect"),
        ("Phi(x, y)", "arguments for Phi"),
        ("1/0", "divides by zero"),
        ("log(-1)", "negative number"),
        ("9**9**9", "too large"),
        ("1e999999", "digits"),
        ("exp(exp(exp(100)))", "too large"),
        ("factorial(1e19)", "too large"),
        ("(" * 100 + "x" + ")" * 100, "nested"),
        ("x+" * 20_000, "characters"),
    ],
    ids=lambda value: value[:20],
)
def test_refuses_and_names_the_cause(text, cause):
    with pytest.raises(mg.ModelError, match=cause):
        to_expr(text)


def test_sympy_input_becomes_exact_and_real():
    plain = sympy.Symbol("x")
    assert to_expr(0.36 * plain + sympy.sech(plain)) == 9 * x / 25 + 1 / sympy.cosh(x)
    with pytest.raises(mg.ModelError, match="unknown function 'f'"):
        to_expr(sympy.Function("f")(plain))
    with pytest.raises(mg.ModelError, match="real and finite"):
        to_expr(sympy.I * plain)


def test_a_float_is_the_typed_decimal_in_a_model_and_the_double_at_a_point():
    assert model_number(0.36) == model_number(np.float32(0.36)) == point_number("0.36") == Fraction(9, 25)
    assert point_number(0.1) == Fraction(3602879701896397, 2**55)


def test_a_root_with_a_long_exponent_is_not_computed_exactly():
    exponent = sympy.Rational("0.623456789")
    assert float(power(sympy.Integer(12), exponent)) == pytest.approx(12**0.623456789, rel=1e-14)
    assert float(substitute(x**y, {"x": sympy.Integer(12), "y": exponent})) == pytest.approx(12**0.623456789)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    st.lists(st.tuples(st.sampled_from("+-*/"), st.sampled_from(["", "-"]), st.integers(1, 99)), max_size=8)
)
def test_precedence_is_pythons(parts):
    text = "7" + "".join(f" {operator} {sign}{number}" for operator, sign, number in parts)
    assert float(to_expr(text)) == pytest.approx(eval(text), abs=1e-9)
