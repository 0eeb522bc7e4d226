"""Ranges from the form alone, against values at random points."""

import random

import pytest
from sympy import Rational, S

import marginalize as mg
from marginalize.symbolic.building import substitute
from marginalize.symbolic.expressions import to_expr
from marginalize.symbolic.intervals import POSITIVE, UNIT, Interval
from marginalize.symbolic.ranges import required_ranges, value_range

KNOWN = {"p": UNIT, "s": Interval.closed(0, S.Infinity), "u": Interval.closed(-2, 1)}
FORMS = ["A + B", "A - B", "A*B", "A/B", "A^2", "A^3", "sqrt(A)", "A^B", "Max(A, B)", "Min(A, B)", "1 - A"]
FORMS += [
    f"{f}(A)" for f in ("expit", "Phi", "log", "Abs", "atan", "tanh", "Heaviside", "cos", "phi", "asin")
]


def random_text(rng, depth):
    if not depth:
        return rng.choice(["p", "s", "u", "x", "2", "0.5"])
    return (
        rng.choice(FORMS)
        .replace("Abs", "abs")
        .replace("A", "({0})")
        .replace("B", "({1})")
        .format(random_text(rng, rng.randrange(depth)), random_text(rng, depth - 1))
    )


def test_a_range_holds_every_value():
    rng, checked = random.Random(0), 0
    for _ in range(300):
        try:
            expr = to_expr(random_text(rng, 3))
        except mg.ModelError:
            continue
        if (found := value_range(expr, KNOWN)) is None:
            continue
        for _ in range(3):
            point = {
                "p": ["1/100", "1/2", "99/100"],
                "s": [0, "1/3", 2],
                "u": [-2, 0, 1],
                "x": [-2, 0, "3/2"],
            }
            value = substitute(expr, {n: Rational(rng.choice(own)) for n, own in point.items()}).evalf(40)
            assert found.low - 1e-30 <= value <= found.high + 1e-30, expr
            assert value != 0 or not found.is_nonzero, expr
            checked += 1
    assert checked > 300


@pytest.mark.parametrize(
    "text", ["1 - expit(x)", "1 - exp(-exp(x))", "p*(1 - p)", "1/(1 + exp(x))", "p^(1 + s)"]
)
def test_probabilities(text):
    assert value_range(to_expr(text), KNOWN) == UNIT


@pytest.mark.parametrize("text", ["1/s", "log(s)", "sqrt(u)", "expit(1/x)", "tan(x)"])
def test_what_may_be_undefined_has_no_range(text):
    assert value_range(to_expr(text), KNOWN) is None


def test_ranges_from_requirements_and_laws():
    assert required_ranges(mg.Bridge("b", phi="f").requirements()) == {"f": UNIT}
    assert value_range(mg.Expectation("1/w", mg.Gamma("w", shape="k"))) == POSITIVE
