"""Whole formulas from panels. The probit model gives integrals whose values SciPy has in closed form."""

from concurrent.futures import ThreadPoolExecutor

import mpmath
import numpy as np
import pytest
import sympy
from scipy import special

import marginalize as mg
from marginalize.fast import Evaluator
from marginalize.fast.quadrature.kernel import Kernel, kernel_of
from marginalize.symbolic.building import SYMPY_LOCK, symbol
from marginalize.symbolic.expressions import to_expr

pytestmark = pytest.mark.filterwarnings("error")
x = symbol("x")


def mean(predictor, sd="3/4", link="Phi"):
    return mg.Expectation(to_expr(f"{link}({predictor} + b)"), mg.Normal("b", sd=sd))


def values(expr, **arrays):
    found, pending = Evaluator(expr)({name: np.asarray(array, float) for name, array in arrays.items()})
    assert not len(pending)
    return found


@pytest.mark.parametrize("sd", ["3/4", "s"])
def test_a_difference_is_right_next_to_its_zero_without_quadrature(sd, monkeypatch):
    evaluator = Evaluator(mean("x", sd) - mean("1/3", sd))
    near = 1 / 3 + np.array([1e-2, -1e-3, 1e-4, -1e-5])
    at = {"x": np.append(near, np.linspace(0.01, 0.99, 4000)), "s": np.array(0.75)}
    evaluator(at)
    monkeypatch.setattr(Kernel, "_directly", lambda *_: pytest.fail("left the panels"))
    found, pending = evaluator(at)
    with mpmath.workdps(40):
        some = [*range(4), *range(4, 4004, 97)]
        want = [
            float(mpmath.ncdf(mpmath.mpf(at["x"][i]) * 4 / 5) - mpmath.ncdf(mpmath.mpf(4) / 15)) for i in some
        ]
    assert not len(pending) and found[some] == pytest.approx(want, rel=1e-13, abs=0)


def test_a_zero_along_a_curve_in_two_inputs():
    rng = np.random.default_rng(0)
    m, s = rng.uniform(0.1, 0.9, 5000), rng.uniform(1.1, 1.9, 5000)
    m[:20] = 0.3 * np.sqrt(1 + s[:20] ** 2) + 10 ** rng.uniform(-5, -2, 20)
    found = values(mean("m", "s") - mg.Phi(sympy.Rational(3, 10)), m=m, s=s)
    with mpmath.workdps(40):
        for a, b, got in zip(map(mpmath.mpf, m[:60]), map(mpmath.mpf, s[:60]), found, strict=False):
            want = mpmath.ncdf(a / mpmath.sqrt(1 + b * b)) - mpmath.ncdf(mpmath.mpf(3) / 10)
            assert got == pytest.approx(float(want), rel=1e-13, abs=0)


P, PLACE = mean("x"), 0.3712
AT_PLACE = sympy.Rational(float(special.ndtr(0.8 * PLACE)))
FEATURES = {
    "a peak in the input": (1 + to_expr("exp(-10^12*(x - 0.3712)^2)/10^6"), 1 + 1e-6),
    "a peak in an integral": (1 + sympy.exp(-(10**12) * (P - AT_PLACE) ** 2) / 10**6, 1 + 1e-6),
    "a window": (1 + to_expr("(x > 0.37119)*(x < 0.37121)/10^9"), 1 + 1e-9),
    "a window in an integral": (
        1 + sympy.Heaviside(10 ** -sympy.S(12) - (P - AT_PLACE) ** 2) / 10**9,
        1 + 1e-9,
    ),
    "a near pole": (1 + to_expr("10^-24/(10^-18 + (x - 0.3712)^2)"), 1 + 1e-6),
    "a tent": (1 + to_expr("Max(0, 1/10^6 - Abs(x - 0.3712))"), 1 + 1e-6),
    "a peak in the predictor": (mean("x + exp(-10^12*(x - 0.3712)^2)") / P, None),
}


@pytest.mark.parametrize("name", FEATURES)
def test_a_narrow_feature_is_not_lost_between_the_nodes(name):
    factor, height = FEATURES[name]
    grid = np.append(PLACE, np.linspace(0, 0.999, 3000))
    want = special.ndtr(0.8 * PLACE) * height if height else special.ndtr(0.8 * (PLACE + 1))
    assert values(P * factor, x=grid)[0] == pytest.approx(want, rel=1e-13, abs=0)


def test_a_single_point_on_the_edge_of_a_panel_is_not_spread_over_it():
    grid = np.append([1, 1 + 1e-9], np.linspace(0.001, 1.999, 3000))
    want = special.ndtr(0.8 * grid) * (1 + 1e-12 * (grid == 1))
    assert values(P * (1 + to_expr("(x == 1)/10^12")), x=grid) == pytest.approx(want, rel=1e-13, abs=0)


def test_a_gap_in_which_the_integral_diverges_is_not_bridged():
    node = mg.Expectation(to_expr("exp(b^2*exp(-10^8*(x - 0.3712)^2))"), mg.Normal("b", sd=1))
    assert Evaluator(node)({"x": np.append(PLACE, np.linspace(0, 0.3, 1500))})[1].tolist() == [0]


def test_values_depend_on_no_earlier_call_and_no_other_thread():
    rng = np.random.default_rng(1)
    batches = [
        {"m": rng.uniform(-1, 1, size), "s": rng.uniform(0.6, 1, size)} for size in (None, 5, 300, 4000)
    ]
    batches = [{name: np.asarray(column) for name, column in batch.items()} for batch in batches]

    def fresh():
        kernel_of.cache_clear()
        sympy.core.cache.clear_cache()
        return Evaluator(mean("m", "s", "expit") - to_expr("expit(m/2 + 1/5)"))

    alone = [fresh()(batch)[0] for batch in batches]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(fresh(), batches[::-1] * 2))
    for want, (got, _) in zip(alone[::-1] * 2, together, strict=True):
        assert (want == got).all()


def test_threads_give_the_same_bits_also_under_the_lock(monkeypatch):
    evaluator = Evaluator(mean("x", link="expit") / x)
    at = {"x": np.linspace(0, 1, 1_000_001)[::-1].copy()}
    found = []
    for threads in "12":
        monkeypatch.setenv("OMP_NUM_THREADS", threads)
        found.append(evaluator(at))
    with SYMPY_LOCK:
        found.append(Evaluator(mean("x", link="expit") / x)(at))
    for got, pending in found:
        assert np.array_equal(got, found[0][0], equal_nan=True) and pending.tolist() == [1_000_000]
