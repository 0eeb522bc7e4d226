"""`check` on functions whose faults are known."""

import math
import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit, ndtr

import marginalize as mg
from marginalize.checking.grids import Domain
from marginalize.checking.region import clean_box

LOGIT = mg.expect("expit(mu + b)", mg.Normal("b", sd="sigma"))
PROBIT = mg.expect("Phi(mu + b)", mg.Normal("b", sd="sigma"))
BOX = {"mu": (-5, 5), "sigma": (0, 3)}
SMALL = {"points": 60, "screen": 0}
# Monahan and Stefanski's weights and scales.
MIXTURE = [
    (0.003246343272134, 1.365340806296348),
    (0.051517477033972, 1.059523971016916),
    (0.195077912673858, 0.830791313765644),
    (0.315569823632818, 0.650732166639391),
    (0.274149576158423, 0.508135425366489),
    (0.131076880695470, 0.396313345166341),
    (0.027912418727972, 0.308904252267995),
    (0.001449567805354, 0.238212616409306),
]


def mixture(mu, sigma):
    return sum(w * ndtr(mu * s / np.hypot(1, sigma * s)) for w, s in MIXTURE)


def probit(mu, sigma):
    return ndtr(mu / np.sqrt(1 + sigma**2))


def test_default_check_fails_the_probit_mixture():
    report = mg.check(mixture, LOGIT, {"mu": (-30, 30), "sigma": 1}, rtol=1e-6)
    assert not report.passed and not report
    assert report.max_relative_error > 0.22
    assert report.worst_point["mu"] < -20
    assert report.max_absolute_error < 3e-9
    low, high = report.region["mu"]
    assert -15 < low < -4 and high == 30


def test_the_mixture_is_22_percent_low_in_the_tail():
    (case,) = mg.check(mixture, LOGIT, {"mu": -20, "sigma": 1}, rtol=1e-6).worst()
    # Two terms of the series in exp(mu).
    assert float(case.expected) == pytest.approx(math.exp(-19.5) - math.exp(-38), rel=1e-14, abs=0)
    assert case.got / float(case.expected) == pytest.approx(0.78, abs=0.005)


def test_default_check_passes_evaluate():
    report = mg.check(lambda **at: LOGIT.evaluate(at), LOGIT, {"mu": (-30, 30), "sigma": (0, 30)}, rtol=1e-12)
    assert report.passed
    assert report.region == {"mu": (-30, 30), "sigma": (0, 30)}


def test_errors_are_measured_against_the_unrounded_value():
    third = mg.expect("x/3 + b", mg.Normal("b", sd=1))
    report = mg.check(lambda x: x / 3, third, {"x": 1})
    # The double nearest to 1/3 is a third of a unit, 2**-54, below it.
    assert report.max_ulp_error == pytest.approx(1 / 3, rel=1e-3)
    assert report.max_absolute_error == pytest.approx(2**-54 / 3, rel=1e-3, abs=0)
    assert report.max_relative_error == pytest.approx(2**-54, rel=1e-3, abs=0)


def test_screening_finds_a_narrow_fault():
    def flawed(mu, sigma):
        return probit(mu, sigma) * np.where(abs(mu - 3.3) < 0.01, 1 + 1e-9, 1)

    report = mg.check(flawed, PROBIT, BOX)
    assert report.max_relative_error == pytest.approx(1e-9, rel=1e-3)
    assert report.worst_point["mu"] == pytest.approx(3.3, abs=0.01)
    assert report.typical_relative_error < 1e-15


def test_search_climbs_to_the_peak():
    def flawed(mu, sigma):
        return probit(mu, sigma) * (1 + 1e-6 * np.exp(-((mu - 2.2) ** 2) - (sigma - 1.7) ** 2))

    report = mg.check(flawed, PROBIT, BOX, points=200, screen=0)
    assert report.max_relative_error > max(0.99e-6, report.relative_errors[: report.sampled].max())


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_nan_and_inf_fail_with_their_input(bad):
    report = mg.check(lambda mu, sigma: np.where(sigma == 0, bad, probit(mu, sigma)), PROBIT, BOX, **SMALL)
    assert report.max_relative_error == np.inf
    assert report.worst_point["sigma"] == 0
    assert f"gave {bad}" in str(report)


def test_an_exception_is_traced_to_its_points():
    def flawed(mu, sigma):
        if (mu[:, None] > 4).any():
            raise OverflowError("too large")
        return probit(mu, sigma)

    report = mg.check(flawed, PROBIT, BOX, **SMALL)
    assert np.array_equal(report.excess > 1, report.points[:, 0] > 4)
    assert report.worst(1)[0].problem == "raised OverflowError: too large"


def test_an_exception_on_long_arrays_only_still_fails():
    def flawed(mu, sigma):
        assert len(mu) < 40
        return probit(mu, sigma)

    assert "not on either half" in mg.check(flawed, PROBIT, BOX, **SMALL).worst(1)[0].problem


@pytest.mark.parametrize(
    ("function", "problem"),
    [
        (lambda mu, sigma: probit(mu, sigma)[:, None], "returned shape"),
        (lambda mu, sigma: probit(mu, sigma).mean(), "returned shape ()"),
        (lambda mu, sigma: probit(mu, sigma) + 0j, "not real"),
        (lambda mu, sigma: None, "NoneType"),
        (lambda m, s: 0, "unexpected keyword"),
    ],
)
def test_a_result_of_the_wrong_kind_fails(function, problem):
    report = mg.check(function, PROBIT, BOX, **SMALL)
    assert report.failures == len(report.rows) and report.region is None
    assert problem in str(report)


def test_scalar_functions_get_floats():
    def scalar(mu, sigma):
        return math.erfc(-mu / math.sqrt(2 + 2 * sigma**2)) / 2

    assert mg.check(scalar, PROBIT, BOX, **SMALL).passed
    assert not mg.check(scalar, PROBIT, BOX, vectorized=True, **SMALL).passed


def test_a_function_may_overwrite_its_arguments():
    def in_place(mu, sigma):
        mu /= np.sqrt(1 + sigma**2)
        return ndtr(mu, out=mu)

    assert mg.check(in_place, PROBIT, BOX, **SMALL).passed


def test_float32_is_noticed_and_both_sides_see_the_same_inputs():
    def single(mu, sigma):
        return probit(mu.astype("f4").astype(float), sigma.astype("f4").astype(float)).astype("f4")

    report = mg.check(single, PROBIT, {"mu": (-20.1, 5), "sigma": (0.1, 3)}, rtol=1e-7, **SMALL)
    assert report.passed and report.max_ulp_error <= 0.5001
    assert report.points[:, 0].min() >= -20.1


def test_dtype_sets_the_arguments():
    seen = set()
    mg.check(lambda mu, sigma: seen.add(mu.dtype) or mu, PROBIT, BOX, dtype="float32", **SMALL)
    assert seen == {np.dtype("float32")}


def test_true_overflow_and_underflow_pass_but_early_ones_fail():
    mean = mg.expect("exp(mu + b)", mg.Normal("b", var=2))
    assert mg.check(lambda mu: np.exp(mu + 1), mean, {"mu": [-2000, -740, 0, 708, 2000]}).passed
    assert mg.check(lambda mu: 0 * mu, mean, {"mu": [-700, 2000]}).failures == 2
    assert mg.check(lambda mu: np.inf + mu, mean, {"mu": [708]}).failures == 1


def test_atol_excuses_small_values():
    assert mg.check(mixture, LOGIT, {"mu": [-30, -20, 0], "sigma": 1}, rtol=0, atol=3e-9).passed


def test_a_number_where_the_expectation_diverges_fails():
    mean = mg.expect("exp(s*b)", mg.Laplace("b"))
    report = mg.check(lambda s: 1 / (1 - s**2), mean, {"s": [0.5, 2.5]})
    assert report.failures == 1 and "does not exist" in report.worst(1)[0].problem
    assert mg.check(lambda s: np.where(s < 1, 1 / (1 - s**2), np.inf), mean, {"s": [0.5, 2.5]}).passed


def test_a_point_without_a_reference_keeps_the_check_from_passing(monkeypatch):
    def refuse(*arguments):
        raise mg.AccuracyError("too hard")

    monkeypatch.setattr(mg.Derivation, "reference", refuse)
    report = mg.check(probit, PROBIT, {"mu": [1, 2], "sigma": 1})
    assert (report.passed, report.failures, report.unchecked) == (False, 0, 2)
    assert str(report).startswith("UNDECIDED")


def test_the_seed_fixes_the_points():
    first, again, other = (mg.check(probit, PROBIT, BOX, seed=seed, **SMALL).points for seed in (1, 1, 2))
    assert np.array_equal(first, again) and not np.array_equal(first, other)


def test_given_values_pair_up_and_go_with_ranges():
    assert mg.check(probit, PROBIT, {"mu": [1, 2], "sigma": [3, 4]}).points.tolist() == [[1, 3], [2, 4]]
    assert set(mg.check(probit, PROBIT, {"mu": (0, 1), "sigma": [3, 4]}, **SMALL).points[:, 1]) == {3, 4}


def test_the_assertion_gives_cases_to_paste():
    mg.assert_accurate(probit, PROBIT, BOX, **SMALL)
    with pytest.raises(AssertionError, match="<lambda> FAILED") as raised:
        mg.assert_accurate(lambda mu, sigma: expit(mu), PROBIT, BOX, **SMALL)
    cases = eval(f"[{str(raised.value).split('true values:')[1]}\n]")
    assert len(cases) == 5
    for point, expected in cases:
        assert probit(**point) == pytest.approx(expected, rel=1e-13, abs=0)


@pytest.mark.parametrize(
    ("over", "options", "message"),
    [
        ({"mu": (0, 1)}, {}, "missing a value for sigma"),
        ({**BOX, "sd": 1}, {}, "unknown name"),
        ({**BOX, "mu": (1, 0)}, {}, "backwards"),
        ({**BOX, "mu": (0, np.inf)}, {}, "finite"),
        ({**BOX, "mu": []}, {}, "no values"),
        ({**BOX, "sigma": (-1, 1)}, {}, "sd must not be negative"),
        ({"mu": [1, 2], "sigma": [1, 2, 3]}, {}, "shapes differ"),
        (BOX, {"rtol": np.nan}, "rtol"),
        (BOX, {"points": 10**9}, "1,000,000"),
        (BOX, {"seed": None}, "seed"),
        (BOX, {"dtype": int}, "dtype"),
    ],
)
def test_bad_input(over, options, message):
    with pytest.raises(mg.ModelError, match=message):
        mg.check(probit, PROBIT, over, **options)


def test_plot(tmp_path):
    pytest.importorskip("matplotlib")
    report = mg.check(lambda mu, sigma: probit(mu, sigma) * sigma / sigma, PROBIT, BOX, **SMALL)
    figure = report.plot(tmp_path / "errors.png")
    assert [panel.get_xlabel() for panel in figure.axes] == ["mu", "sigma", "mu"]
    assert sum(len(line.get_xdata()) for line in figure.axes[2].lines) == len(report.rows)
    assert (tmp_path / "errors.png").read_bytes().startswith(b"\x89PNG")


FINITE = st.floats(allow_nan=False, allow_infinity=False)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(FINITE, FINITE, st.integers(0, 99))
def test_a_grid_stays_in_its_range_and_has_the_edges(a, b, seed):
    low, high = sorted((a, b))
    domain, rng = Domain(("x",), {0: (low, high)}, np.zeros((1, 1))), random.Random(seed)
    grid = domain.grid(30, rng)
    assert (grid.min(), grid.max()) == (low, high)
    assert (0 in grid) == (low <= 0 <= high)
    near = domain.around(grid, 2, 0.2, rng)
    assert ((low <= near) & (near <= high)).all()


def test_a_grid_covers_both_scales():
    grid = Domain(("x",), {0: (1e-6, 1e3)}, np.zeros((1, 1))).grid(200, random.Random(0))
    assert np.histogram(grid, 10)[0].min() >= 9
    assert np.histogram(np.log10(grid), 9)[0].min() >= 6


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.integers(0, 10**6), st.integers(1, 3))
def test_the_clean_box_holds_no_failure(seed, size):
    rng = np.random.default_rng(seed)
    points, excess = rng.integers(0, 12, (60, size)).astype(float), rng.exponential(0.5, 60)
    box = points[clean_box(points, excess)]
    inside = ((points >= box.min(axis=0, initial=99)) & (points <= box.max(axis=0, initial=-1))).all(axis=1)
    assert (excess[inside] <= 1).all()


def test_a_masked_result_fails():
    mean = mg.expect("mu + b", mg.Normal("b", sd=1))
    assert mg.check(lambda mu: np.ma.masked_greater(mu, 2), mean, {"mu": [1, 2, 3]}).failures == 1
