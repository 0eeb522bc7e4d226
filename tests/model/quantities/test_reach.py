"""Parts that cancel, large counts, quantiles under any link, and large models."""

import pickle

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit, logit, ndtr, ndtri

import marginalize as mg

F = mg.families
B = mg.Normal("b", sd=1)
Z = np.arange(-9, 9, 1 / 512)
W = stats.norm.pdf(Z) / 512
MU = np.exp(5 + Z)


def close(expected, rel=1e-10):
    return pytest.approx(expected, rel=rel, abs=0)


def model(predictor, link, family, random=B):
    return mg.GLMM(predictor, link=link, family=family, random=random)


@pytest.mark.parametrize(
    "ask",
    [
        lambda m: m.ratio({"x": 1}, {"x": 1}),
        lambda m: m.difference({"x": 1}, {"x": 1}, over={"t": range(9)}),
        lambda m: m.covariance(shared=[]),
        lambda m: m.correlation(shared=[]),
        lambda m: m.between_variance([]),
        lambda m: m.icc([]),
        lambda m: m.latent_icc(),
        lambda m: m.variance_shares()["residual"],
        lambda m: m.marginal_coefficients({"t": [0, 1]}, terms=["t"])["t"],
    ],
)
def test_parts_that_cancel_must_exist(ask):
    heavy = model("x + 0*t + b", "identity", F.Gaussian(0), mg.StudentT("b", df=1))
    with pytest.raises(mg.DivergentError):
        quantity = ask(heavy)
        quantity.evaluate(dict.fromkeys(quantity.inputs, 1))


def test_divisors_and_logarithms_that_cancel_must_be_defined():
    linear = model("x + log(t) + b", "identity", F.Gaussian(0), mg.Normal("b", sd="s"))
    for quantity, good, value, bad in [
        (linear.icc(), {"s": 1}, 1, {"s": 0}),
        (linear.variance(), {"s": 2}, 4, {"s": 2, "t": -1}),
        (linear.ratio({"x": 0}, {"x": 0}), {"t": 2}, 1, {"t": 1}),
    ]:
        assert quantity.evaluate(good) == value
        with pytest.raises(mg.ModelError, match="undefined"):
            quantity.evaluate(bad)


@pytest.mark.parametrize(
    ("family", "link", "k", "cdf"),
    [
        (F.Poisson(), "log", 500, stats.poisson(MU).cdf),
        (F.NegativeBinomial(2), "log", 25_000, stats.nbinom(2, 2 / (2 + MU)).cdf),
        (F.TruncatedPoisson(), "log", 200, lambda k: 1 - stats.poisson(MU).sf(k) / -np.expm1(-MU)),
        (F.Binomial(10_000), "logit", 9900, stats.binom(10_000, expit(5 + Z)).cdf),
        (F.BetaBinomial(12, 5), "logit", 9, stats.betabinom(12, 5 * expit(5 + Z), 5 * expit(-5 - Z)).cdf),
    ],
)
def test_cumulative_probabilities_of_large_counts(family, link, k, cdf):
    found = model("5 + b", link, family).cumulative_probability(k)
    assert float(found.reference(digits=12)) == close(W @ cdf(k))


def test_a_binomial_says_what_it_counts():
    trials = model("b", "logit", F.Binomial("n"))
    assert "binomial(n, k)" in str(trials.probability("k").expr)
    assert "of the count" in str(trials.icc()) and "count" not in str(trials.subs({"n": 1}).icc())
    many = trials.subs({"n": 10_000}).probability(3000)
    assert many.evaluate() == close(W @ stats.binom.pmf(3000, 10_000, expit(Z)))


@pytest.mark.filterwarnings("ignore::marginalize.model.RangeWarning")
@pytest.mark.parametrize(
    ("predictor", "link", "law", "expected"),
    [
        ("b", mg.Link("exp(-eta)"), B, np.exp(ndtri(0.9))),
        ("b", "inverse", mg.Gamma("b", shape=3), 1 / stats.gamma(3).ppf(0.1)),
        ("3 + b", "inverse", B, 1 / (3 + ndtri(0.1 + ndtr(-3)))),
        ("1 + b", "sqrt", B, stats.ncx2(1, 1).ppf(0.9)),
    ],
)
def test_quantiles_under_links_that_do_not_rise(predictor, link, law, expected):
    assert model(predictor, link, F.Gamma(2), law).mean_quantile(0.9).evaluate() == close(expected)


@pytest.mark.parametrize("family", [F.TruncatedPoisson(), F.TruncatedLinearNegativeBinomial(2)], ids=str)
def test_share_below_for_truncated_counts(family):
    zero = np.exp(-np.e) if isinstance(family, F.Poisson) else 3 ** (-np.e / 2)
    share = model("b", "log", family).share_below("level")
    assert share.evaluate({"level": [1, np.e / (1 - zero)]}) == close([0, ndtr(1)])


def test_many_cuts():
    cuts = np.arange(-20, 20) / 8
    above = ndtr(Z[:, None] - cuts)
    mean, square = above.sum(1), above @ (2 * np.arange(40) + 1)
    expected = (W @ mean**2 - (W @ mean) ** 2) / (W @ square - (W @ mean) ** 2)
    assert model("b", "probit", F.Ordinal(cuts)).icc().evaluate() == close(expected)


def test_a_wide_design():
    x = np.random.default_rng(0).normal(size=(40, 15))
    wide = model("-1 + b + " + " + ".join(f"0.1*x{i}" for i in range(15)), "logit", "bernoulli")
    found = wide.marginal_coefficients({f"x{i}": column for i, column in enumerate(x.T)})
    y = logit(expit(-1 + 0.1 * x.sum(1)[:, None] + Z) @ W)
    expected = np.linalg.lstsq(np.column_stack([np.ones(40), x]), y)[0]
    assert pickle.loads(pickle.dumps(found))["x3"].evaluate() == close(expected[4])


def test_a_zero_by_symmetry_leaves_the_table_printable():
    table = str(model("-1 + x + b", "logit", "bernoulli").marginal_coefficients({"x": [0, 1, 2]}))
    assert (
        f"{logit(W @ expit(1 + Z)):.6g}" in table and table.splitlines()[-1].split(")")[1].split()[0] == "0"
    )
