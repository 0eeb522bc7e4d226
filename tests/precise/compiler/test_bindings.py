"""Averages over rows and roots, with and without a proof."""

from fractions import Fraction
from functools import partial
from importlib.util import find_spec

import mpmath
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import marginalize as mg
from marginalize.errors import UndefinedError
from marginalize.precise import Formula, Statement
from marginalize.symbolic.expressions import to_expr
from marginalize.symbolic.nodes.expectation import Expectation
from marginalize.symbolic.nodes.root import Root
from marginalize.symbolic.nodes.row_average import RowAverage
from marginalize.symbolic.nodes.row_table import RowTable

mp = mpmath.MPContext()
mp.dps = 70
Z, q = mg.Normal("b", sd=1), to_expr("q")
ROWS = RowTable.merged({"x": np.array([-1.0, 0.3, 2.0])}, np.array([1.0, 2.0, 1.0]))
ENGINES = pytest.mark.parametrize(
    "engine", [Formula, partial(Formula, certify=True)] if find_spec("flint") else [Formula]
)


def mean(text):
    return Expectation(to_expr(text), Z)


def root(text, *limits):
    return Root(to_expr(text), q, *map(to_expr, limits))


def assert_right(got, expected):
    assert abs(mp.convert(got.value) - expected) <= mp.convert(got.error) + abs(expected) / 10**50
    assert got.error <= abs(expected) / 10**got.digits


@ENGINES
def test_an_average_lies_inside_or_outside_an_expectation(engine):
    expected = mp.fdot([0.25, 0.5, 0.25], [mp.ncdf(mp.mpf(x) / mp.sqrt(2)) for x in ("-1", "0.3", "2")])
    for expr in RowAverage(mean("Phi(x + b)"), ROWS), Expectation(RowAverage(to_expr("Phi(x + b)"), ROWS), Z):
        assert_right(got := engine(expr).reference({}, 30), expected)
        assert "summed over rows" in got.method


def test_many_rows():
    table = RowTable.merged({"x": np.arange(1.0, 20001)})
    assert_right(Formula(RowAverage(to_expr("1/x"), table)).reference({}, 30), mp.harmonic(20000) / 20000)


@ENGINES
@pytest.mark.parametrize(
    ("expr", "expected"),
    [
        (root("2 - exp(q)"), mp.ln2),
        (root("q**2 - 2", "0", "pi"), mp.sqrt(2)),
        (root("log(q) + 700", "0"), mp.exp(-700)),
        (root("log(-q) - 300"), -mp.exp(300)),
        (root("1/sqrt(3 - q) - 100"), 3 - mp.mpf("1e-4")),
        (root("(exp(q) - 1)/q - 2*(exp(1/2) - 1)"), mp.mpf(0.5)),
        (root("(q - pi)**3"), mp.pi),
        (root("exp(q) - 1 - 1e-60"), mp.log1p("1e-60")),
        (root("Phi(q) - Phi(-30.1)"), mp.mpf("-30.1")),
        (Root(mean("Phi(q + b)") - to_expr("Phi(1)"), q), mp.sqrt(2)),
        (1 + Root(mean("expit(q + b)") - to_expr("1/2"), q), mp.one),
        (Expectation(to_expr("exp(b)") ** root("q**3 - 2"), Z), mp.exp(mp.cbrt(4) / 2)),
        (RowAverage(root("q**3 - x**3"), ROWS), mp.mpf("0.4")),
    ],
    ids=str,
)
def test_roots(engine, expr, expected):
    assert_right(got := engine(expr).reference({}, 30), expected)
    assert "an enclosed root" in got.method


@settings(derandomize=True, deadline=None, max_examples=40, database=None)
@given(st.fractions(-500, 500, max_denominator=1000).filter(bool), st.integers(3, 45))
def test_a_root_inverts_a_link(x, digits):
    got = Formula(root("log(1 + exp(q)) - log(1 + exp(x))")).reference({"x": x}, digits)
    assert_right(got, mp.convert(x))


def test_a_root_that_symmetry_puts_at_zero_is_exact():
    assert Formula(Root(mean("expit(q + b)") - to_expr("1/2"), q)).reference({}, 20).value == 0


def test_statements_take_both_nodes():
    statement = Statement(root("q**3 - a") > RowAverage(to_expr("x"), ROWS))
    assert [statement.holds({"a": Fraction(a, 1000)}) for a in (63, 65)] == [False, True]


@ENGINES
def test_what_has_no_root_is_refused(engine):
    with pytest.raises(UndefinedError, match="no root between 2 and 3"):
        engine(root("q**2 - 2", "2", "3")).reference({}, 10)
    with pytest.raises(mg.AccuracyError, match=r"no change of sign from -2\*\*1024 to 2\*\*1024"):
        engine(root("q**2 + 2")).reference({}, 10)
    with pytest.raises(mg.AccuracyError, match=r"(?i)root.* a random effect"):
        engine(Expectation(root("q**3 - b"), Z)).reference({}, 10)
