"""Each family's moments, density and sampler describe one law."""

import pickle

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit

import marginalize as mg
from marginalize.derivation import derive
from marginalize.symbolic.building import symbol

F = mg.families
SIZE = 60_000
ETA = 0.3
RATE, CHANCE = np.exp(ETA), expit(ETA)
NB, LINEAR_NB = stats.nbinom(2, 2 / (2 + RATE)), stats.nbinom(RATE / 0.5, 1 / 1.5)


def truncated(law):
    counts = np.arange(1, 200)
    return stats.rv_discrete(values=(counts, law.pmf(counts) / law.sf(0)))


ORDINAL = stats.rv_discrete(values=(range(4), np.diff([0, *expit(np.array([-1, 0, 1.5]) - ETA), 1])))
# A family, a link, and SciPy's law of the response at eta = ETA, where it has one.
LAWS = [
    (F.Gaussian(1.5), "identity", stats.norm(ETA, 1.5)),
    (F.LogNormal(0.4), "identity", stats.lognorm(0.4, scale=RATE)),
    (F.Gamma(3), "log", stats.gamma(3, scale=RATE / 3)),
    (F.InverseGaussian(9), "log", stats.invgauss(RATE / 9, scale=9)),
    (F.Beta(6), "logit", stats.beta(6 * CHANCE, 6 * (1 - CHANCE))),
    (F.Tweedie(0.8, 1.4), "log", None),
    (F.Bernoulli(), "logit", stats.bernoulli(CHANCE)),
    (F.Bernoulli(), "cloglog", stats.bernoulli(1 - np.exp(-RATE))),
    (F.Binomial(12), "logit", stats.binom(12, CHANCE)),
    (F.BetaBinomial(12, 4), "logit", stats.betabinom(12, 4 * CHANCE, 4 * (1 - CHANCE))),
    (F.Ordinal([-1, 0, 1.5]), "logit", ORDINAL),
    (F.Poisson(), "log", stats.poisson(RATE)),
    (F.NegativeBinomial(2), "log", NB),
    (F.LinearNegativeBinomial(0.5), "log", LINEAR_NB),
    (F.TruncatedPoisson(), "log", truncated(stats.poisson(RATE))),
    (F.TruncatedNegativeBinomial(2), "log", truncated(NB)),
    (F.TruncatedLinearNegativeBinomial(0.5), "log", truncated(LINEAR_NB)),
]


def each(laws):
    return pytest.mark.parametrize(
        ("family", "link", "law"), laws, ids=[f"{f.name}-{link}" for f, link, _ in laws]
    )


def agrees(quantity, draws):
    return abs(quantity - draws.mean()) <= 4.5 * draws.std() / np.sqrt(len(draws))


def check_against_simulation(model):
    draws = model.simulate(SIZE, seed=1)
    mean = model.mean().evaluate()
    assert agrees(mean, draws)
    assert agrees(model.variance().evaluate(), (draws - mean) ** 2)
    assert agrees(model.probability(0).evaluate(), draws == 0)


def test_every_family_is_covered():
    assert {type(family) for family, _, _ in LAWS} | {F.Custom} == set(F.FAMILIES.values())


@each(LAWS)
def test_moments_agree_with_simulation(family, link, law):
    check_against_simulation(mg.GLMM("0.3 + b", link=link, family=family, random=mg.Normal("b", sd=0.5)))


@pytest.mark.parametrize("family", [F.Poisson(), F.TruncatedPoisson(), F.Gamma(3)], ids=str)
def test_extra_zeros_with_correlated_effects_agree_with_simulation(family):
    law = mg.Normal(["b", "c"], cov=[[0.25, 0.3], [0.3, 1]])
    check_against_simulation(mg.GLMM("0.3 + b", link="log", family=family, random=law, zero="-0.5 + c"))


@each([row for row in LAWS if row[2] is not None])
def test_density_and_moments_are_scipys(family, link, law):
    given = mg.GLMM("0.3", link=link, family=family, random=[]).given
    assert derive(given.mean).evaluate() == pytest.approx(law.mean(), rel=1e-12)
    assert derive(given.variance).evaluate() == pytest.approx(law.var(), rel=1e-12)
    for y in law.ppf([0.05, 0.5, 0.99]):
        expected = law.logpmf(y) if family.discrete else law.logpdf(y)
        if family.discrete:
            assert derive(given.density(int(y))).evaluate() == pytest.approx(np.exp(expected), rel=1e-12)
        if not family.ordered:
            found = derive(given.log_density(symbol("y"))).evaluate({"y": y})
            assert found == pytest.approx(expected, rel=1e-11)


def test_dispersion_with_its_own_effect():
    law = mg.Normal(["b", "c"], cov=[[1, 0.2], [0.2, 0.25]])
    model = mg.GLMM("b", link="identity", family=F.Gaussian("s*exp(0.5*x + c)"), random=law)
    assert model.variance().evaluate({"s": 2, "x": 1}) == pytest.approx(1 + 4 * np.exp(1.5), rel=1e-13)
    with pytest.raises(mg.ModelError, match="sd must not be negative"):
        model.variance().evaluate({"s": -2, "x": 1})
    with pytest.raises(mg.ModelError, match="whatever the value of c"):
        mg.GLMM("b", link="identity", family=F.Gaussian("1 + c"), random=law)


def test_own_mean_and_variance():
    family = F.Custom(mean="2*mu", variance="phi*mu^2")
    model = mg.GLMM("b", link="log", family=family, random=mg.Normal("b", var=1))
    assert model.variance().evaluate({"phi": 3}) == pytest.approx(7 * np.exp(2) - 4 * np.e, rel=1e-13)
    with pytest.raises(mg.ModelError, match="must not be negative"):
        model.variance().evaluate({"phi": -3})
    with pytest.raises(mg.ModelError, match="only its moments"):
        model.probability(0)


@pytest.mark.parametrize(
    ("name", "family"),
    [
        ("GAUSSIAN", F.Gaussian("sd")),
        ("binomial", F.Binomial(1)),
        ("Gamma", F.Gamma("shape")),
        ("inverse.gaussian", F.InverseGaussian("shape")),
        ("nbinom1", F.LinearNegativeBinomial("dispersion")),
        ("Nbinom2", F.NegativeBinomial("size")),
        ("negative.binomial", F.NegativeBinomial("size")),
        ("beta_family", F.Beta("precision")),
        ("betabinomial", F.BetaBinomial("n", "precision")),
        ("truncated_poisson", F.TruncatedPoisson()),
        ("truncated_nbinom2", F.TruncatedNegativeBinomial("size")),
    ],
)
def test_rs_spellings(name, family):
    assert F.named(name) == family == pickle.loads(pickle.dumps(family))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: F.named("poison"), "did you mean 'Poisson'"),
        (lambda: F.Gaussian(), "needs sd"),
        (lambda: F.Gaussian(sigma=1), "unknown parameter"),
        (lambda: F.Poisson(1), "too many"),
        (lambda: F.NegativeBinomial(0), "size must be positive"),
        (lambda: F.Binomial(2.5), "whole number"),
        (lambda: F.Ordinal([1, 0]), "increasing order"),
        (lambda: F.Tweedie(1, 0.5), "at least 1"),
    ],
)
def test_bad_families(make, message):
    with pytest.raises(mg.ModelError, match=message):
        make()
