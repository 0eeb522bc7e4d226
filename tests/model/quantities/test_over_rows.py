"""Averages over covariates, marginal coefficients and likelihoods."""

import pickle

import mpmath
import numpy as np
import pytest
from scipy import stats
from scipy.special import expit, logit, ndtr

import marginalize as mg

F = mg.families
Z = np.arange(-10, 10.01, 0.125)
W = stats.norm.pdf(Z) / stats.norm.pdf(Z).sum()
B = mg.Normal("b", sd=1)
PROBIT = mg.GLMM("0.2 + beta*x - 0.5*t + b", link="probit", family="bernoulli", random=B)


def close(expected, rel=1e-12):
    return pytest.approx(expected, rel=rel, abs=0)


def rows(size):
    rng = np.random.default_rng(size)
    return {"x": rng.normal(size=size).round(2), "t": np.arange(size) % 2, "w": rng.random(size)}


def probit_mean(data, beta=0.7, **fixed):
    data = {**data, **fixed}
    return ndtr((0.2 + beta * data["x"] - 0.5 * data["t"]) / np.sqrt(2))


@pytest.mark.parametrize("size", [4, 60])
def test_average_over_weighted_rows(size):
    data = rows(size)
    average = pickle.loads(pickle.dumps(PROBIT.average(PROBIT.mean(), data, "w")))
    expected = [np.average(probit_mean(data, beta), weights=data["w"]) for beta in (0.7, -1)]
    assert average.evaluate({"beta": [0.7, -1]}) == close(expected)
    assert average.evaluate({"beta": 0.7}, log=True) == close(np.log(expected[0]))
    assert np.isnan(average.evaluate({"beta": np.nan}))
    assert float(average.reference({"beta": 0.7}, 15, method="quadrature")) == close(expected[0])
    assert average.subs({"beta": -1}).evaluate() == close(expected[1])
    slopes = data["x"] / np.sqrt(2) * stats.norm.pdf((0.2 + 0.7 * data["x"] - 0.5 * data["t"]) / np.sqrt(2))
    assert average.diff("beta").evaluate({"beta": 0.7}) == close(np.average(slopes, weights=data["w"]))
    assert "rows" in str(average) and r"\Phi" in average.latex()


def test_reference_over_rows_has_its_digits_where_the_rows_cancel():
    model = mg.GLMM("x + b", link="log", family="poisson", random=B)
    data = {"x": [f"0.{k}" for k in range(1, 10)], "s": [1] * 9}
    shifted = model.ratio({"x": "x + 1e-20"}, {}, over=data)
    with mpmath.workdps(150):
        found = shifted.reference(digits=40)
        assert abs(found.value - mpmath.exp("1e-20")) <= found.error < 1e-40
    assert shifted.evaluate(log=True) == close(1e-20)


def test_rows_that_cancel_exactly():
    model = mg.GLMM("x + b", link="identity", family=F.Gaussian(1), random=B)
    centred = {"x": np.arange(-5, 6) / 10}
    assert model.average(model.mean(), centred).evaluate() == 0
    with pytest.raises(mg.ModelError, match="undefined"):
        model.ratio({"x": "x + 1"}, {}, centred).evaluate()


def test_data_are_the_decimals_that_they_print_as():
    model = mg.GLMM("(x > 0.1) + b", link="identity", family=F.Gaussian(1), random=B)
    assert model.average(model.mean(), {"x": np.arange(10) / 10}).evaluate() == close(0.8)


@pytest.mark.parametrize("size", [4, 60])
def test_standardised_contrasts(size):
    data = rows(size)
    p, q = (probit_mean(data, t=t).mean() for t in (1, 0))
    arguments = {"t": 1}, {"t": 0}, data
    assert PROBIT.difference(*arguments).evaluate({"beta": 0.7}) == close(p - q)
    assert PROBIT.ratio(*arguments).evaluate({"beta": 0.7}) == close(p / q)
    assert float(PROBIT.log_odds_ratio(*arguments).reference({"beta": 0.7})) == close(logit(p) - logit(q))


def test_average_over_a_law():
    average = PROBIT.average(PROBIT.mean(), mg.Normal("x", mean=1, sd="s"))
    assert average.is_closed_form
    assert average.evaluate({"beta": 0.5, "t": 0, "s": 2}) == close(ndtr(0.7 / np.sqrt(3)))
    counts = mg.GLMM("b", link="log", family="poisson", random=B, exposure="t")
    assert counts.average(counts.mean(), mg.Uniform("t", low=0, high=4)).evaluate() == close(2 * np.exp(0.5))
    with pytest.raises(mg.ModelError, match="exposure must be positive"):
        counts.average(counts.mean(), mg.Normal("t", sd=1))
    with pytest.raises(mg.ModelError, match="exposure must be positive"):
        counts.average(counts.mean(), {"t": np.arange(-1, 20)}).evaluate()


def test_a_dataframe_is_data():
    pandas = pytest.importorskip("pandas")
    data = rows(30)
    frame = pandas.DataFrame({**data, "site": "a"}).astype({"t": bool})
    assert PROBIT.average(PROBIT.mean(), frame).evaluate({"beta": 0.7}) == close(probit_mean(data).mean())
    frame.loc[2, "x"] = None
    with pytest.raises(mg.ModelError, match="x must be a finite number, but row 3"):
        PROBIT.average(PROBIT.mean(), frame)


@pytest.mark.parametrize(
    ("data", "weights", "message"),
    [
        ({"x": [1, 2], "t": [1]}, None, "equally long"),
        ({"x": []}, None, "no rows"),
        ({"z": [1]}, None, "no column is named"),
        ({"x": ["a"]}, None, "x must be a finite number, but row 1"),
        ({"x": [1, 2]}, [1, -1], "must not be negative"),
        ({"x": [1, 2]}, "w", "unknown column"),
        (mg.Normal("x", sd=1), [1], "weights go with rows"),
    ],
)
def test_bad_rows(data, weights, message):
    with pytest.raises(mg.ModelError, match=message):
        PROBIT.average(PROBIT.mean(), data, weights)


@pytest.mark.parametrize(
    ("link", "law", "expected"),
    [
        ("identity", B, [0.4, 0.6]),
        ("log", B, [0.9, 0.6]),
        ("probit", mg.Normal("b", var=3), [0.2, 0.3]),
        ("logit", mg.Bridge("b", phi=0.25), [0.1, 0.15]),
    ],
)
def test_exact_marginal_coefficients(link, law, expected):
    model = mg.GLMM("0.4 + 0.6*x + b", link=link, family=F.Gaussian(1), random=law)
    for design in (["x"], rows(20)):
        found = model.marginal_coefficients(design)
        assert found.exact and found.lack_of_fit.evaluate() == 0
        assert [found["intercept"].evaluate(), found["x"].evaluate()] == close(expected)


def test_exact_coefficients_with_a_random_slope_and_an_exposure():
    law = mg.Normal(["b0", "b1"], cov=[[1, 0.3], [0.3, 0.5]])
    model = mg.GLMM("x + b0 + b1*x", link="log", family="poisson", random=law, exposure="t")
    found = model.marginal_coefficients(["x", "t"])
    expected = {"intercept": 0.5, "x": 1.3, "log(t)": 1, "x^2": 0.25}
    assert {term: value.evaluate() for term, value in found.items()} == close(expected)
    centred = model.marginal_coefficients(["x", "t"], terms=["x", "(x - 2)^2", "log(t)"])
    assert centred["x"].evaluate() == close(2.3)


@pytest.mark.parametrize("size", [5, 40])
def test_projected_coefficients(size):
    data = rows(size)
    model = mg.GLMM("-1 + x + 0.5*t + b", link="logit", family="bernoulli", random=mg.Normal("b", sd=2))
    found = model.marginal_coefficients(data, weights="w")
    y = logit(expit((-1 + data["x"] + 0.5 * data["t"])[:, None] + 2 * Z) @ W)
    root = np.sqrt(data["w"] / data["w"].sum())
    design = np.column_stack([np.ones(size), data["x"], data["t"]])
    expected, (residual,), *_ = np.linalg.lstsq(design * root[:, None], y * root)
    assert [found[term].evaluate() for term in ("intercept", "x", "t")] == close(expected, 1e-11)
    assert found.lack_of_fit.evaluate() == close(np.sqrt(residual), 1e-9)
    assert not found.exact and "lack of fit" in str(found)
    with pytest.raises(mg.ModelError, match="depend on the design"):
        model.marginal_coefficients(["x", "t"])
    with pytest.raises(mg.ModelError, match="combination of the others"):
        model.marginal_coefficients(data, terms=["t", "t^2"])


def zero_inflated(y, eta):
    return 0.5 * (y == 0) + 0.5 * stats.poisson.pmf(y, np.exp(eta))


def ordinal(y, eta):
    cuts = np.array([-np.inf, -0.5, 1, np.inf])
    return expit(cuts[y.astype(int) + 1] - eta) - expit(cuts[y.astype(int)] - eta)


@pytest.mark.parametrize(
    ("link", "family", "zero", "density"),
    [
        ("identity", F.Gaussian(0.8), None, lambda y, eta: stats.norm.pdf(y, eta, 0.8)),
        ("log", F.Poisson(), None, lambda y, eta: stats.poisson.pmf(y, np.exp(eta))),
        ("log", F.Poisson(), 0, zero_inflated),
        ("log", F.Gamma(3), None, lambda y, eta: stats.gamma.pdf(y, 3, scale=np.exp(eta) / 3)),
        ("logit", F.Binomial(6), None, lambda y, eta: stats.binom.pmf(y, 6, expit(eta))),
        ("cloglog", F.Bernoulli(), None, lambda y, eta: stats.bernoulli.pmf(y, -np.expm1(-np.exp(eta)))),
        ("logit", F.Ordinal([-0.5, 1]), None, ordinal),
    ],
    ids=["gaussian", "poisson", "zero-inflated", "gamma", "binomial", "cloglog", "ordinal"],
)
def test_log_likelihood(link, family, zero, density):
    model = mg.GLMM("0.3 + beta*x + b", link=link, family=family, random=mg.Normal("b", sd=0.7), zero=zero)
    rng = np.random.default_rng(3)
    labels = rng.permutation(np.repeat(np.arange(16), [2] * 14 + [1, 3]))
    x = rng.normal(size=len(labels)).round(1)
    y = model.simulate(len(x), {"x": x, "beta": 0.5}, seed=rng)
    densities = density(y[:, None], 0.3 + 0.5 * x[:, None] + 0.7 * Z)
    each = [densities[labels == label].prod(axis=0) @ W for label in range(16)]
    twice = {"id": [*labels, *(labels + 100)], "x": [*x, *x], "y": [*y, *y]}
    assert model.log_likelihood(twice).evaluate({"beta": 0.5}) == close(2 * np.log(each).sum(), 1e-11)
    last = model.likelihood({"x": x[labels == 15]}, response=y[labels == 15])
    assert float(last.reference({"beta": 0.5}, 15)) == close(each[15], 1e-11)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"y": [0, 2], "id": [1, 1]}, "is 2 in row 2"),
        ({"y": [0.5, 1], "id": [1, 1]}, "is 0.5 in row 1"),
        ({"y": [0, 1], "id": [1, None]}, "missing in row 2"),
        ({"y": [0, 1], "id": [1]}, "1 cluster labels for 2"),
        ({"y": [0, 1]}, "unknown column 'id'"),
    ],
)
def test_bad_data_for_a_likelihood(data, message):
    with pytest.raises(mg.ModelError, match=message):
        PROBIT.log_likelihood(data)


def test_masked_values_are_not_averaged():
    model = mg.GLMM("x + b", link="log", family="poisson", random=mg.Normal("b", sd=1))
    with pytest.raises(mg.ModelError, match="drop incomplete rows"):
        model.average(model.mean(), over={"x": np.ma.masked_equal([1.0, -99.0], -99)})
