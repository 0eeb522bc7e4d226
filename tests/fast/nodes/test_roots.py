"""Roots, against equations that can be solved by hand."""

import numpy as np
import pytest
import sympy
from scipy import special

import marginalize as mg
from marginalize.fast import Evaluator
from marginalize.fast.interpolation.interpolant import Interpolant
from marginalize.symbolic.building import symbol
from marginalize.symbolic.expressions import to_expr
from marginalize.symbolic.nodes.root import Root

pytestmark = pytest.mark.filterwarnings("error")
a, r = map(symbol, "ar")


@pytest.mark.parametrize(
    ("body", "limits", "points", "solution"),
    [
        ("r^3 - a", (), [-1e30, -8, 1e-12, 5], np.cbrt),
        ("a - log(r)", (0, sympy.oo), [-300, 0.5, 200], np.exp),
        ("r^2 - a", (-sympy.oo, 0), [1e-9, 2, 1e9], lambda a: -np.sqrt(a)),
        ("r^2 - a", (a, 1), [0.01, 0.9], np.sqrt),
        ("expit(r) - a", (), [1e-200, 0.3, 1 - 1e-9], special.logit),
    ],
)
def test_roots_of_any_size_and_either_direction(body, limits, points, solution):
    values, pending = Evaluator(Root(to_expr(body), r, *limits))({"a": np.array(points, float)})
    assert not len(pending) and values == pytest.approx(solution(np.array(points, float)), rel=1e-13, abs=0)


def test_no_root_in_the_range_is_declined():
    values, pending = Evaluator(Root(r**2 - a, r, 0, 2))({"a": np.array([-1, 1, 9, np.nan])})
    assert pending.tolist() == [0, 2] and values[1] == pytest.approx(1, rel=1e-13)


@pytest.mark.parametrize("log", [False, True])
def test_the_intercept_of_a_marginalised_model(log):
    mean = mg.Expectation(to_expr("Phi(r + b)"), mg.Normal("b", sd="s"))
    eta = np.array([0.02, 0.3, 2, 7]) * (1 if log else -1)
    values, pending = Evaluator(Root(mean - mg.Phi(a), r), log=log)({"a": eta, "s": np.array(0.75)})
    assert not len(pending)
    assert values == pytest.approx(np.log(1.25 * eta) if log else 1.25 * eta, rel=1e-13, abs=0)


def test_roots_on_both_sides_of_zero_come_from_a_few_panels(monkeypatch):
    fits, fit = [], Interpolant._fit
    monkeypatch.setattr(
        Interpolant, "_fit", lambda own, *rest: fits.append(own._precisely) or fit(own, *rest)
    )
    mean = mg.Expectation(to_expr("Phi(r + b)"), mg.Normal("b", sd=0.75))
    eta = np.linspace(-0.9, 0.9, 2000)
    values, pending = Evaluator(Root(mean - mg.Phi(a), r))({"a": eta})
    assert not len(pending) and values == pytest.approx(1.25 * eta, rel=1e-13, abs=0) and sum(fits) < 10
