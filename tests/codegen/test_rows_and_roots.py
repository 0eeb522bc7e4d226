"""Generated code for averages over rows and for roots, against sums and roots computed here."""

from functools import cache
from math import nan

import numpy as np
import pytest
import sympy
from mpmath import MPContext

import marginalize as mg
from marginalize.derivation import derive
from marginalize.symbolic.building import symbol
from marginalize.symbolic.expressions import to_expr
from marginalize.symbolic.nodes.expectation import Expectation
from marginalize.symbolic.nodes.root import Root
from marginalize.symbolic.nodes.row_average import RowAverage
from marginalize.symbolic.nodes.row_table import RowTable

mp = MPContext()
mp.dps = 25
TENTHS, WEIGHTS = range(-4, 8), range(1, 13)
TABLE = RowTable.merged({"x": np.array(TENTHS) / 10}, np.array(WEIGHTS, dtype=float))
STANDARD = mg.Normal("b", sd=1)


def mean(text, law=STANDARD):
    return Expectation(to_expr(text), law)


def over_rows(f):
    return sum(w * f(mp.mpf(k) / 10) for k, w in zip(TENTHS, WEIGHTS, strict=True)) / sum(WEIGHTS)


def logit_mean(m):
    return mp.quad(lambda z: mp.npdf(z) / (1 + mp.exp(-m - z)), [-14, -4, 0, 4, 14])


def root(body, *limits):
    return Root(body, symbol("q"), *limits)


CASES = {
    "rows, with a level": lambda: (
        RowAverage(mean("Phi(a*x + (x == 0.3) + b)"), TABLE),
        {},
        [((a,), over_rows(lambda x, a=a: mp.ncdf((a * x + (x * 10 == 3)) / mp.sqrt(2)))) for a in (-2, 9)],
    ),
    "rows of integrals": lambda: (
        RowAverage(mean("expit(a*x + b)"), TABLE),
        {"over": {"a": (0, 3)}},
        [((2,), over_rows(lambda x: logit_mean(2 * x)))],
    ),
    "rows that cancel": lambda: (
        RowAverage(mean("exp(a*x + b)"), TABLE) - sympy.exp(sympy.S.Half),
        {},
        [((1,), (over_rows(mp.exp) - 1) * mp.exp(0.5)), ((1e-12,), nan)],
    ),
    "a condition in every row": lambda: (
        RowAverage(mean("exp(a*x*b)", mg.Laplace("b", scale=1)), TABLE),
        {},
        [((1,), over_rows(lambda x: 1 / (1 - x**2))), ((1.5,), nan)],
    ),
    "the logarithm of rows that underflow": lambda: (
        RowAverage(mean("Phi(a + x + b)"), TABLE),
        {"log": True},
        [((a,), mp.log(over_rows(lambda x, a=a: mp.ncdf((a + x) / mp.sqrt(2))))) for a in (-300, 1, 3)],
    ),
    "a root": lambda: (
        root(mean("Phi(q + b)") + mean("Phi(2*q + b)") - 2 * symbol("p")),
        {},
        [
            *((((mp.ncdf(q / mp.sqrt(2)) + mp.ncdf(q * mp.sqrt(2))) / 2,), q) for q in (-30, -0.01, 2)),
            ((1.5,), nan),
            ((0.5 + 1e-13,), nan),
        ],
    ),
    "a falling equation within limits": lambda: (
        root(to_expr("c - q*exp(q)"), 0),
        {},
        [*(((c,), mp.lambertw(c)) for c in (1e-30, 1, 1e9)), ((-0.2,), nan)],
    ),
    "a root of an integral": lambda: (
        root(mean("expit(q + b)") - symbol("p")),
        {"over": {"p": (0.01, 0.4)}},
        [((logit_mean(-2),), -2)],
    ),
    "a root of rows": lambda: (
        root(RowAverage(mean("Phi(q + x + b)"), TABLE) - symbol("p")),
        {"over": {"p": (0.01, 0.4)}},
        [((over_rows(lambda x: mp.ncdf((x - 2) / mp.sqrt(2))),), -2)],
    ),
}


@cache
def case(name):
    problem, options, rows = CASES[name]()
    return derive(problem), options, rows


@pytest.mark.parametrize("name", CASES)
def test_rows_and_roots_give_the_value_or_nan(runner, name):
    derivation, options, rows = case(name)
    found = runner.run(derivation.code(runner.language, **options), [row for row, _ in rows])
    np.testing.assert_allclose(found, [float(value) for _, value in rows], rtol=1e-10)


def test_too_many_rows_are_refused():
    table = RowTable.merged({"x": np.arange(10_001.0)})
    with pytest.raises(mg.AccuracyError, match="at most 10,000 distinct rows"):
        derive(RowAverage(mean("Phi(a*x + b)"), table)).code("c")


def test_what_must_exist_and_cannot_be_tested_is_refused():
    part = mg.expect("expit(b)*exp(k*b**4)", STANDARD)
    with pytest.raises(mg.AccuracyError, match="not known to exist"):
        (part - part).code("c", over={"k": (-1, 1e-9)})


def test_a_level_of_zero_that_has_no_root_does_not_stop_the_code():
    variance, names = mg.expect("exp(b)", mg.Normal("b", var="v")).solve("v", "p"), {}
    exec(variance.code("python", name="f"), names)
    np.testing.assert_allclose(names["f"](np.array([0.0, 2.0])), [nan, np.log(4)], rtol=1e-13)
