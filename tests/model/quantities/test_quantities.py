"""Quantities against textbook formulas, and against a plain trapezoid rule in NumPy."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.special import expit, logit, ndtr, ndtri

import marginalize as mg

Z = np.arange(-10, 10.01, 0.125)
W = stats.norm.pdf(Z) / stats.norm.pdf(Z).sum()
SLOPED = mg.Normal(["b0", "b1"], cov=[[1, 0.3], [0.3, 0.5]])


def close(expected, rel=1e-11):
    return pytest.approx(expected, rel=rel, abs=0)


def binary(predictor, random, link="logit", **options):
    return mg.GLMM(predictor, link=link, family="bernoulli", random=random, **options)


def counts(predictor, random, **options):
    return mg.GLMM(predictor, link="log", family="poisson", random=random, **options)


GENERAL = binary("m + b", mg.Normal("b", sd="s"))
PARTS = GENERAL.variance(), GENERAL.within_variance(), GENERAL.between_variance()
SHARES = GENERAL.additive_share(), GENERAL.icc()


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.floats(-6, 6), st.floats(0.05, 3))
def test_total_variance_and_the_order_of_shares(m, s):
    total, within, between = (part.evaluate({"m": m, "s": s}) for part in PARTS)
    means = expit(m + s * Z)
    assert between == close(W @ (means - W @ means) ** 2)
    assert total == close(within + between)
    additive, icc = (share.evaluate({"m": m, "s": s}) for share in SHARES)
    assert 0 < additive <= icc < 1


def test_covariance_at_different_covariates():
    model = binary("0.4 - 0.6*x + b0 + b1*x", SLOPED)
    b0, b1 = Z[:, None], 0.3 * Z[:, None] + np.sqrt(0.41) * Z
    one, other = (expit(0.4 - 0.6 * x + b0 + b1 * x) for x in (0.5, -1))
    p, q = W @ one @ W, W @ other @ W
    covariance = W @ (one * other) @ W - p * q
    assert model.covariance({"x": 0.5}, {"x": -1}).evaluate() == close(covariance)
    correlation = model.correlation({"x": "s"}, {"x": "t"}).evaluate({"s": 0.5, "t": -1})
    assert correlation == close(covariance / np.sqrt(p * (1 - p) * q * (1 - q)))
    partly = model.covariance({"x": 0.5}, {"x": -1}, shared="b0")
    assert partly.evaluate() == close(W @ ((one @ W) * (other @ W)) - p * q)
    assert model.covariance(shared=[]).evaluate({"x": 1}) == 0


def test_shares_add_up():
    model = counts("a + b + c", [mg.Normal("a", var=0.3), mg.Normal(["b", "c"], var=[0.2, 0.1])])
    total = np.exp(0.6) * np.expm1(0.6) + np.exp(0.3)

    def explained(variance):
        return np.exp(0.6) * np.expm1(variance) / total

    nested = {name: share.evaluate() for name, share in model.variance_shares().items()}
    assert nested == close(
        {"a": explained(0.3), "b, c": explained(0.6) - explained(0.3), "residual": np.exp(0.3) / total}
    )
    crossed = model.variance_shares(["a", "b", "c"], crossed=True)
    assert sum(share.evaluate() for share in crossed.values()) == close(1)
    alone, last = explained(0.3), explained(0.6) - explained(0.3)
    second = explained(0.5) - explained(0.2) + explained(0.4) - explained(0.1)
    assert crossed["a"].evaluate() == close((alone + last) / 3 + second / 6)
    with pytest.raises(mg.ModelError, match="each effect once"):
        model.variance_shares(["a", "b"])


def test_latent_icc_and_median_ratios():
    laws = [mg.Normal("a", var=2), mg.Normal("b", var=1)]
    assert binary("a + b", laws).latent_icc("a").evaluate() == close(2 / (3 + np.pi**2 / 3))
    assert binary("b0 + b1*x", SLOPED, "probit").latent_icc().evaluate({"x": 2}) == close(4.2 / 5.2)
    assert binary("b", mg.Logistic("b")).latent_icc().evaluate() == close(0.5)
    assert counts("a + b", laws).latent_icc("a", residual=0).evaluate() == close(2 / 3)
    with pytest.raises(mg.ModelError, match="no latent error"):
        counts("a + b", laws).latent_icc()
    assert binary("a + b", laws).median_odds_ratio().evaluate() == close(np.exp(6**0.5 * ndtri(0.75)))
    assert counts("a + b", laws).median_rate_ratio("a").evaluate() == close(np.exp(2 * ndtri(0.75)))


def test_contrasts():
    model = binary("-2 + x + b", mg.Normal("b", sd=2))
    p, q = (W @ expit(-2 + x + 2 * Z) for x in (1, 0))
    settings = {"x": 1}, {"x": 0}
    assert model.difference(*settings).evaluate() == close(p - q)
    assert model.ratio(*settings).evaluate() == close(p / q)
    assert model.odds_ratio(*settings).evaluate() == close(np.exp(logit(p) - logit(q)))
    assert model.link_mean().evaluate({"x": 1}) == close(logit(p))
    assert model.difference({"x": "x + 1"}, {}).evaluate({"x": 0}) == close(p - q)
    with pytest.raises(mg.ModelError, match="unknown name 'x'"):
        model.ratio(*settings).evaluate({"x": 3})


def test_probabilities():
    # Poisson counts with a gamma frailty are negative binomial.
    model = counts("0.5 + b", mg.LogGamma("b", shape=2))
    law = stats.nbinom(2, 1 / (1 + np.exp(0.5)))
    assert model.probability(3).evaluate() == close(law.pmf(3))
    assert model.cumulative_probability(3).evaluate() == close(law.cdf(3))
    ordinal = mg.GLMM(
        "0.5 + b", link="probit", family=mg.families.Ordinal([0, 2]), random=mg.Normal("b", sd=1)
    )
    below = [*ndtr((np.array([0, 2]) - 0.5) / 2**0.5), 1, 1]
    assert [ordinal.cumulative_probability(k).evaluate() for k in range(4)] == close(below)
    assert [ordinal.probability(k).evaluate() for k in range(4)] == close(np.diff([0, *below]))
    trials = mg.GLMM("b", link="logit", family=mg.families.Binomial("n"), random=mg.Logistic("b"))
    assert trials.probability(3).evaluate({"n": [2, 3, 7]}) == close([0, 1 / 4, 1 / 8])


@pytest.mark.parametrize(
    ("law", "quantile"),
    [
        (mg.Normal("b", mean=1, sd=2), stats.norm(1, 2).ppf),
        (mg.Logistic("b", loc=1, scale=2), stats.logistic(1, 2).ppf),
        (mg.Laplace("b", scale=2), stats.laplace(0, 2).ppf),
        (mg.Cauchy("b"), stats.cauchy.ppf),
        (mg.Uniform("b", low=-1, high=3), stats.uniform(-1, 4).ppf),
        (mg.Bridge("b", phi=0.5), stats.hypsecant(0, 2).ppf),
    ],
    ids=lambda value: type(value).__name__,
)
def test_quantiles_of_cluster_means(law, quantile):
    model, p = binary("0.5 - b", law), np.array([0.1, 0.8])
    levels = expit(0.5 - quantile(1 - p))
    assert model.mean_quantile("p").evaluate({"p": p}) == close(levels)
    assert model.share_below("level").evaluate({"level": [*levels, -1, 2]}) == close([*p, 0, 1])


def test_quantiles_with_discrete_effects_and_without_a_formula():
    model = binary("b*x", mg.Discrete("b", points=[-1, 0, 2], probs=[0.25, 0.25, 0.5]))
    assert model.mean_quantile(0.25).evaluate({"x": [1, -1]}) == close(expit([-1, -2]))
    assert model.mean_quantile(0.6).evaluate({"x": [1, -1]}) == close(expit([2, 0]))
    heavy = binary("b", mg.StudentT("b", df=3))
    assert heavy.mean_quantile(0.9).evaluate() == close(expit(stats.t(3).ppf(0.9)), 1e-9)
    with pytest.raises(mg.ModelError, match="share_below"):
        counts("abs(b)", mg.Normal("b", sd=1), zero="b").mean_quantile(0.9)
    assert heavy.share_below(0.8).evaluate() == close(stats.t(3).cdf(logit(0.8)))


def test_a_quantile_with_no_formula_is_an_enclosed_root():
    quantile = counts("x + log(w)", mg.Gamma("w", shape="k")).mean_quantile("p")
    p = np.array([1e-20, 0.025, 0.5, 1 - 1e-12])
    assert quantile.evaluate({"x": 1, "k": 1, "p": p}) == close(-np.e * np.log1p(-p), 1e-13)
    assert quantile.evaluate({"x": 0, "k": 2.5, "p": 0.3}, log=True) == close(
        np.log(stats.gamma(2.5).ppf(0.3))
    )
    median = quantile.subs({"k": 1, "p": 0.5})
    assert str(median.reference({"x": 0}, 30)) == "0.693147180559945309417232121458"  # log 2
    open_form = counts("b + c", [mg.Normal("b", sd=1), mg.Logistic("c")]).mean_quantile(0.9)
    assert not open_form.is_closed_form and "The root q" in open_form.methods()
    assert median.diff("x").evaluate({"x": 0}) == close(np.log(2))
    linear = counts("w/2", mg.Gamma("w", shape=1)).mean_quantile("p")  # (1 - p)**-0.5
    assert linear.diff("p").evaluate({"p": 0.75}) == close(4)


@pytest.mark.parametrize(
    ("family", "link", "zero", "mass"),
    [
        ("bernoulli", "logit", None, lambda k: stats.bernoulli.pmf(k, expit(Z))),
        (mg.families.Binomial(3), "logit", None, lambda k: stats.binom.pmf(k, 3, expit(Z))),
        ("poisson", "log", 0, lambda k: (stats.poisson.pmf(k, np.exp(Z)) + (k == 0)) / 2),
        (
            "truncated_poisson",
            "log",
            None,
            lambda k: (k > 0) * stats.poisson.pmf(k, np.exp(Z)) / -np.expm1(-np.exp(Z)),
        ),
        (
            mg.families.Ordinal([0, 1]),
            "probit",
            None,
            lambda k: [ndtr(-Z), ndtr(1 - Z) - ndtr(-Z), ndtr(Z - 1), 0 * Z, 0 * Z][k],
        ),
    ],
)
def test_the_probability_of_a_named_outcome(family, link, zero, mass):
    chance = mg.GLMM("b", link=link, family=family, zero=zero, random=mg.Normal("b", sd=1)).probability("k")
    assert chance.evaluate({"k": range(5)}) == close([W @ mass(k) for k in range(5)])
    for k in (0.5, -1):
        with pytest.raises(mg.ModelError, match="whole number"):
            chance.evaluate({"k": k})


def test_a_probability_needs_a_whole_number_of_trials():
    model = mg.GLMM("b", link="logit", family=mg.families.Binomial("n"), random=mg.Normal("b", sd=1))
    assert model.probability(1).evaluate({"n": 3}) == close(W @ stats.binom.pmf(1, 3, expit(Z)))
    for quantity in (model.probability(1), model.likelihood({"y": [1, 2]})):
        with pytest.raises(mg.ModelError, match="whole number"):
            quantity.evaluate({"n": 2.5})


@pytest.mark.filterwarnings("ignore::marginalize.model.RangeWarning")
@pytest.mark.parametrize(
    ("family", "link", "ask"),
    [
        ("poisson", "identity", lambda model: model.mean_quantile(0.025)),
        ("bernoulli", "identity", lambda model: model.icc()),
        ("bernoulli", "identity", lambda model: model.correlation()),
        ("bernoulli", "identity", lambda model: model.variance_shares()["b"]),
        (mg.families.Binomial(5), "log", lambda model: model.mean()),
    ],
)
def test_a_value_that_clusters_out_of_range_make_impossible_is_refused(family, link, ask):
    model = mg.GLMM("x + b", link=link, family=family, random=mg.Normal("b", sd="s"))
    with pytest.raises(mg.ModelError, match="range"):
        ask(model).evaluate({"x": 0.5, "s": 2})
    assert 0 < ask(model).evaluate({"x": -2 if link == "log" else 0.5, "s": 0.1}) < 1


@pytest.mark.filterwarnings("ignore::marginalize.model.RangeWarning")
def test_the_range_is_asked_of_an_average_and_of_a_partly_held_mean():
    laws = [mg.Normal("b", sd=1), mg.Normal("c", sd=1)]
    model = mg.GLMM("x + b + c", link="identity", family="poisson", random=laws)
    assert model.average(model.mean(), mg.Normal("x", mean=5, sd=1)).evaluate() == 5
    with pytest.raises(mg.ModelError, match="impossible"):
        model.average(model.mean(), mg.Normal("x", mean=-5, sd=1))
    with pytest.raises(mg.ModelError, match="impossible"):
        model.conditional_mean({"b": -3}).evaluate({"x": 1})


def test_a_name_that_cancels_is_still_accepted():
    law = mg.Normal("b", sd=1)
    for model in (binary("0.00*x + b", law), binary("beta*x + b", law).subs({"beta": 0})):
        assert model.mean().evaluate({"x": [0, 1]}) == close([0.5, 0.5])
        assert model.slope("x").evaluate({"x": 1}) == 0


def test_sentences_follow_the_values_that_are_put_in():
    model = mg.GLMM("x + b", link="log", family="nbinom2", zero="g + x", random=mg.Normal("b", sd=1))
    text = str(model.probability("k").subs({"size": 2, "g": 3, "k": 4}))
    assert all(words in text for words in ("Y = 4", "with size 2", "mu_b^2/2", "expit(3 + x)"))
    assert "slope of the mean in x" in str(model.slope("x").subs({"x": 1}))
    own = mg.GLMM("mu + b", link="log", family=mg.families.Custom("phi*mu"), random=mg.Normal("b", sd=1))
    assert "of mean mu and variance 3*mu" in str(own.variance().subs({"mu": 1, "phi": 3}))
    assert "x = 7" in str(model.ratio({"x": "t"}, {"x": 0}).subs({"t": 7}))


def test_approximations_are_labelled_beside_the_exact_value():
    model = binary("0.4 - 0.6*x + b0 + b1*x", SLOPED)
    eta, v = -0.8, 4.2
    p, exact = expit(eta), W @ expit(eta + np.sqrt(v) * Z)
    expected = {
        "b = 0": p,
        "Zeger": expit(eta / np.sqrt(1 + (16 * 3**0.5 / (15 * np.pi)) ** 2 * v)),
        "second-order Taylor": p + p * (1 - p) * (1 - 2 * p) * v / 2,
    }
    comparison = model.compare_approximations({"x": 2}, digits=12)
    assert float(comparison.exact) == close(exact)
    for label, value in expected.items():
        assert float(comparison.values[label]) == close(value)
        assert float(comparison.errors[label]) == close(value - exact)
        assert f"{label} approximation" in str(comparison)
        assert f"{label} approximation" in str(model.approximate_mean(label))
    assert list(counts("b0 + b1", SLOPED).compare_approximations().left_out) == ["Zeger"]


def test_taylor_approximation_takes_in_the_zero_part():
    p = expit(-0.5)
    second = p + 2 * 0.3 * -p * (1 - p) + 0.5 * p * (1 - p) * (1 - 2 * p)
    assert counts("b0", SLOPED, zero="0.5 + b1").approximate_mean("taylor").evaluate() == close(
        p + second / 2
    )
