"""The parametric bootstrap, where the law of the estimates is known."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import stats

import marginalize as mg

GROUPS, SIZE = 12, 5
DATA = {"y": np.zeros(GROUPS * SIZE), "id": np.repeat(np.arange(GROUPS), SIZE)}
COLUMNS = {"response": "y", "group": "id"}
ONE_WAY = mg.GLMM("a + b", link="identity", family="gaussian", random=mg.Normal("b", var="v"))
FIT = mg.Fit(ONE_WAY, {"a": 2, "v": 0.3, "sd": 1.5})


def by_formula(data):
    """The maximum-likelihood estimates of the balanced one-way layout."""
    y = np.asarray(data["y"]).reshape(GROUPS, SIZE)
    between = max(y.mean(axis=1).var() - y.var(axis=1, ddof=1).mean() / SIZE, 0)
    return {"a": y.mean(), "v": between, "sd": (y.var() - between) ** 0.5}


def test_draws_follow_the_law_of_the_estimate():
    draws = FIT.bootstrap(DATA, **COLUMNS, refit=by_formula, draws=600).draws["a"]
    assert stats.kstest(draws, stats.norm(2, ((0.3 + 1.5**2 / SIZE) / GROUPS) ** 0.5).cdf).pvalue > 0.01


def test_the_built_in_refit_agrees_with_the_formula_also_at_zero():
    ours, theirs = (FIT.bootstrap(DATA, **COLUMNS, refit=refit, draws=25) for refit in (None, by_formula))
    assert ours.failed == 0 and 0 in ours.draws["v"]
    for name, column in theirs.draws.items():
        assert ours.draws[name] == pytest.approx(column, rel=1e-6, abs=0)


def test_draws_depend_on_the_seed_and_not_on_the_executor():
    here, other = (FIT.bootstrap(DATA, **COLUMNS, draws=6, seed=seed).draws["a"] for seed in (1, 2))
    with ThreadPoolExecutor(3) as pool:
        there = FIT.bootstrap(DATA, **COLUMNS, draws=6, seed=1, executor=pool).draws["a"]
    assert np.array_equal(here, there) and not np.isin(here, other).any()


def test_failed_refits_are_counted_and_reported():
    pytest.importorskip("pandas")
    failures = []

    def fragile(data):
        if data["y"][0] > 3:
            failures.append(1)
            raise RuntimeError("no convergence")
        return by_formula(data)

    found = FIT.bootstrap(DATA, **COLUMNS, refit=fragile, draws=200)
    assert 0 < found.failed == len(failures) == 200 - len(found.draws["a"])
    assert f"{found.failed} of 200 refits failed, most often with: RuntimeError: no convergence" in repr(
        found
    )
    (row,) = found.predict().itertuples()
    assert [row.lower, row.upper] == pytest.approx(np.quantile(found.draws["a"], [0.025, 0.975]), abs=0.05)


def test_too_many_failures_are_an_error():
    with pytest.raises(mg.AccuracyError, match=r"5 of 5 refits failed.*ZeroDivisionError"):
        FIT.bootstrap(DATA, **COLUMNS, refit=lambda data: 1 / 0, draws=5)


def test_a_data_frame_comes_as_a_fresh_data_frame():
    frame = pytest.importorskip("pandas").DataFrame(DATA, index=np.arange(60)[::-1])
    found = FIT.bootstrap(frame, **COLUMNS, refit=lambda data: by_formula({"y": data.pop("y")}), draws=3)
    assert np.array_equal(
        found.draws["a"], FIT.bootstrap(DATA, **COLUMNS, refit=by_formula, draws=3).draws["a"]
    )
    assert not frame["y"].any()


def test_crossed_effects_follow_their_own_columns():
    laws = [mg.Normal("b", sd="s*late"), mg.Normal("d", sd=1)]
    fit = mg.Fit(mg.GLMM("b + d", link="identity", family=mg.families.Gaussian(0), random=laws), {"s": 2})
    data, seen = {**DATA, "item": np.arange(60) % SIZE, "late": DATA["id"] >= 6}, []
    group = {"b": "id", "d": "item"}
    fit.bootstrap(data, response="y", group=group, refit=lambda d: seen.append(d["y"]) or {"s": 1}, draws=2)
    shifts = seen[0].reshape(GROUPS, SIZE) - seen[0][:SIZE]
    assert np.ptp(shifts, axis=1).max() < 1e-12 < np.ptp(seen[0][:SIZE])
    assert np.array_equal(shifts[:, 0] != 0, np.arange(GROUPS) >= 6)
    with pytest.raises(mg.ModelError, match="one grouping factor"):
        fit.bootstrap(data, response="y", group=group)
    with pytest.raises(mg.ModelError, match="several laws"):
        fit.bootstrap(data, **COLUMNS)


def test_binomial_counts_need_their_trials():
    model = mg.GLMM("a + b", link="logit", family="bernoulli", random=mg.Normal("b", sd=0))
    fit, data = mg.Fit(model, {"a": 0}), {**DATA, "y": 7, "n": 100}
    with pytest.raises(mg.ModelError, match="trials="):
        fit.bootstrap(data, **COLUMNS)
    draws = fit.bootstrap(data, **COLUMNS, trials="n", draws=40).draws["a"]
    assert draws.std() == pytest.approx((4 / 6000) ** 0.5, rel=0.3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"draws": 1}, "draws"),
        ({"seed": -1}, "seed"),
        ({"refit": 3}, "function"),
        ({"refit": lambda data: {"a": 1}}, "a number for each of a, v, sd"),
        ({"group": {"c": "id"}}, "unknown effect"),
        ({"trials": "id"}, "Bernoulli"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(mg.ModelError, match=message):
        FIT.bootstrap(DATA, **COLUMNS | options)
