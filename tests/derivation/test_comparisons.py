"""Compared with a constant, the float nearest to it equals it. Everywhere else a float is that double."""

import math
from fractions import Fraction

import numpy as np
import pytest

import marginalize as mg

B = mg.Normal("b", sd=1)


@pytest.mark.parametrize("constant", ["0.1", "0.3", "-2.7", "1e-30", "1/3", "pi"])
@pytest.mark.parametrize(
    ("test", "outcomes"),
    [
        ("x == C", (0, 1, 0)),
        ("x != C", (1, 0, 1)),
        ("x > C", (0, 0, 1)),
        ("C >= x", (1, 1, 0)),
        ("10*x < 10*C", (1, 0, 0)),
        ("sign(x - C)", (-1, 0, 1)),
        ("Heaviside(C - x)", (1, 0.5, 0)),
        ("Max(x, -5) <= C", (1, 1, 0)),
    ],
)
def test_the_nearest_float_equals_the_constant(test, outcomes, constant):
    double = {"1/3": 1 / 3, "pi": math.pi}.get(constant) or float(constant)
    xs = [math.nextafter(double, -math.inf), double, math.nextafter(double, math.inf)]
    mean = mg.expect(f"({test.replace('C', f'({constant})')}) + b", B)
    assert tuple(mean.evaluate({"x": xs})) == outcomes
    assert tuple(float(mean.reference({"x": x})) for x in xs) == outcomes
    assert mean.estimate({"x": double}).value == outcomes[1]


def test_elsewhere_a_float_is_that_double():
    found = mg.expect("x*(x == 0.3) + b", B).reference({"x": 0.3}, digits=20)
    assert str(found) == "0.29999999999999998890"
    assert mg.expect("x - 0.1 + b", B).evaluate({"x": 0.1}) == float(Fraction(0.1) - Fraction(1, 10))


def test_text_and_fractions_are_exact_in_evaluate():
    step, gap = mg.expect("(x > 0.1) + b", B), mg.expect("x - 0.1 + b", B)
    xs = ["0.1", "0.10000000000000000001", Fraction(0.1), 0.1]
    assert list(step.evaluate({"x": xs})) == [0, 1, 1, 0]
    assert list(gap.evaluate({"x": xs[:2]})) == [0, 1e-20]
    assert mg.expect("x - 2^60 + b", B).evaluate({"x": np.array([2**60 + 1])}) == 1


def test_a_comparison_in_a_law():
    mean = mg.expect("b^2", mg.Normal("b", var="1 + (dose == 0.3)"))
    assert list(mean.evaluate({"dose": [0.2, 0.3]})) == [1, 2]


def test_the_points_of_a_discrete_law_are_constants():
    law, points = mg.Discrete("b", points=[0.1, 0.3], probs=[0.25, 0.75]), [0.1, 0.2, 0.3]
    for text, chances in [
        ("b >= c", [1, 0.75, 0.75]),
        ("b > c", [0.75, 0.75, 0]),
        ("b == c", [0.25, 0, 0.75]),
    ]:
        chance = mg.expect(text, law)
        assert list(chance.evaluate({"c": points})) == chances
        assert [chance.reference({"c": c}).value for c in points] == chances


@pytest.mark.parametrize(
    "law",
    [
        mg.Normal("b", mean=0.3, sd="s"),
        mg.Normal("b", mean=0.3, var="s"),
        mg.Laplace("b", loc=0.3, scale="s"),
        mg.Gamma("b", mean=0.3, var="s"),
    ],
)
def test_an_effect_that_does_not_vary_is_a_constant(law):
    above = mg.expect("(b > c)", law)
    cs = [math.nextafter(0.3, 0), 0.3]
    assert list(above.evaluate({"c": cs, "s": 0})) == [1, 0]
    assert list(above.subs({"s": 0}).evaluate({"c": cs})) == [1, 0]
    assert [float(above.reference({"c": c, "s": 0})) for c in cs] == [1, 0]
    assert above.reference({"c": Fraction(0.3), "s": 0}).value == 1


@pytest.mark.parametrize(("sd", "at"), [(0, {}), ("s", {"s": 0})])
def test_a_component_that_does_not_vary_is_a_constant(sd, at):
    law = mg.NormalMixture("b", weights=[0.5, 0.5], means=[0.3, 0.3], sds=[sd, 1])
    above, point = mg.expect("(b > c)", law), {"c": 0.3, **at}
    assert [above.evaluate(point), float(above.reference(point))] == pytest.approx([0.25, 0.25], rel=1e-13)
