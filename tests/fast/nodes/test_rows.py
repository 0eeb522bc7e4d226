"""Averages over rows, and statements about each row."""

import tracemalloc
from fractions import Fraction

import mpmath
import numpy as np
import pytest
import sympy
from scipy import special

import marginalize as mg
from marginalize.fast import Evaluator
from marginalize.symbolic.building import symbol
from marginalize.symbolic.expressions import to_expr
from marginalize.symbolic.nodes.row_average import EveryRow, RowAverage
from marginalize.symbolic.nodes.row_table import RowTable
from marginalize.symbolic.whole import is_whole

pytestmark = pytest.mark.filterwarnings("error")
a, x, z = map(symbol, "axz")
DOSES = [0.1, 0.2, 0.3, 0.30000000000000004, -0.3, 2.0, 0.0]


def table(weights=None, **columns):
    columns = {name: np.array(column) for name, column in columns.items()}
    return RowTable(columns, np.array(weights or [1.0] * len(next(iter(columns.values())))))


def run(expr, statements=(), log=False, inexact=(), **arrays):
    arrays = {name: np.asarray(value, float) for name, value in arrays.items()}
    values, pending = Evaluator(expr, statements, log)(arrays, inexact=inexact)
    return values, pending.tolist()


@pytest.mark.parametrize(
    "text", ["a*(x == 0.3)", "a*(x > 0.1)", "a*(Abs(x) <= 0.3)", "exp(a*x) - 1", "x*a - 0.3*a", "Max(x, a)"]
)
@pytest.mark.parametrize("kind", [float, lambda dose: Fraction(str(dose))], ids=["doubles", "fractions"])
def test_a_column_stands_for_its_decimals(text, kind):
    node = RowAverage(to_expr(text), table([0.1, 2, 3, 4, 5, 6, 7.7], x=list(map(kind, DOSES))))
    values, pending = run(node, a=[0.5, 3])
    want = [float(node.written_out().subs(a, sympy.Rational(point)).evalf(30)) for point in (0.5, 3)]
    assert not pending and values == pytest.approx(want, rel=1e-13, abs=0)


def test_rows_that_cancel_are_right_or_declined():
    years = table(x=[2020.1, 2020.3, 2019.7])
    value, pending = run(RowAverage(a * (x - 2020), years), a=3)
    assert pending or value == pytest.approx(0.1, rel=1e-13, abs=0)
    assert run(RowAverage(a * x, table(x=[0.1, 0.2, -0.3])), a=1)[1] == [0]
    assert run(RowAverage(1 / (x - a), table(x=[1.0, 2.0])), a=[0, 2, np.nan])[1] == [1]


def test_nested_averages_logarithms_and_constants_in_an_integrand():
    inner = RowAverage(x * z * a, table(z=[1.0, 2.5]))
    outer = RowAverage(sympy.exp(inner), table(x=[0.1, 0.7]))
    value, pending = run(outer, log=True, a=2)
    assert not pending and value == pytest.approx(np.log(np.exp([0.35, 2.45]).mean()), rel=1e-13)
    node = mg.Expectation(mg.Phi(inner + symbol("b")), mg.Normal("b", sd=1))
    value, pending = run(node, a=2, x=[0.25])
    assert not pending and value == pytest.approx(float(mpmath.ncdf(0.875 / mpmath.sqrt(2))), rel=1e-13)


def test_a_statement_about_every_row_is_decided_exactly():
    rows = table(x=[0.1, 0.3], z=[3.0, 1.0])
    assert run(a, [EveryRow(x * z * a <= sympy.Rational(3, 10), rows)], a=[0.5, 1, 1.1])[1] == [2]
    assert (
        run(a, [EveryRow(is_whole(10 * x), rows), EveryRow(x >= sympy.Rational(1, 10), rows)], a=1)[1] == []
    )
    assert run(a, [EveryRow(x > sympy.Rational(1, 10), rows)], a=1)[1] == [0]


def test_an_inexact_input_carries_its_rounding():
    assert run(a - 1, a=[1 + 2.0**-30, 3], inexact=["a"])[1] == [0]
    assert run(a, [a <= 1], a=[1, 0.5], inexact=["a"])[1] == [0]


def test_memory_does_not_grow_with_points_times_rows():
    evaluator = Evaluator(RowAverage(sympy.exp(a * x), table(x=np.arange(2000) / 2048)))
    tracemalloc.start()
    evaluator({"a": np.linspace(0, 1, 2000)})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2000 * 2000 * 8 / 3


def test_an_average_inside_an_integrand_below_the_range_of_doubles():
    rng, b = np.random.default_rng(1), symbol("b")
    rows = table(x=np.arange(-300, 300) / 128, z=rng.choice([-1.0, 1.0], 600))
    node = mg.Expectation(
        sympy.exp(3000 * RowAverage(sympy.log(mg.expit(z * (a + x + b))), rows)), mg.Normal(b, sd=1)
    )
    t = np.arange(-2, 2, 1 / 128)
    logs = (
        5 * special.log_expit(rows.columns["z"] * (0.5 + rows.columns["x"] + t[:, None])).sum(1) - t * t / 2
    )
    want = special.logsumexp(logs) - np.log(128 * np.sqrt(2 * np.pi))
    for expr, log in ((node, True), (sympy.log(node), False)):
        value, pending = run(expr, log=log, a=0.5)
        assert not pending and value == pytest.approx(want, rel=1e-13)


def test_an_ordinal_probit_likelihood_of_many_rows():
    rows = table(x=np.arange(-20, 20) / 16)
    body = RowAverage(to_expr("log(Phi(1 - a*x - b) - Phi(-1/2 - a*x - b))"), rows)
    value, pending = run(mg.Expectation(sympy.exp(40 * body), mg.Normal("b", sd=1)), a=0.5)
    t = np.arange(-4, 4, 1 / 64)
    eta = rows.columns["x"] / 2 + t[:, None]
    terms = (special.ndtr(1 - eta) - special.ndtr(-0.5 - eta)).prod(1) * np.exp(-t * t / 2)
    assert not pending and value == pytest.approx(terms.sum() / 64 / np.sqrt(2 * np.pi), rel=1e-13, abs=0)
