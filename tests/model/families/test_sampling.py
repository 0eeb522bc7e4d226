"""Simulated responses at extreme parameters, against SciPy's laws and their limits."""

import numpy as np
import pytest
from scipy import stats

import marginalize as mg

F, SIZE = mg.families, 20_000


def draws(family, eta, link="log"):
    return mg.GLMM(eta, link=link, family=family, random=[]).simulate(SIZE, seed=1)


def positive(law):
    return lambda k: law.pmf(k) / law.sf(0)


@pytest.mark.parametrize(
    ("family", "eta", "link", "mass"),
    [
        (F.TruncatedPoisson(), -800, "log", lambda k: k == 1),
        (F.TruncatedPoisson(), 0, "log", positive(stats.poisson(1))),
        (F.TruncatedNegativeBinomial(0.3), 0, "log", positive(stats.nbinom(0.3, 0.3 / 1.3))),
        (F.TruncatedNegativeBinomial(1e20), 0, "log", positive(stats.poisson(1))),
        (F.TruncatedNegativeBinomial("exp(-50)"), -50, "log", stats.logser(0.5).pmf),
        (F.TruncatedLinearNegativeBinomial(3), -50, "log", stats.logser(0.75).pmf),
        (F.NegativeBinomial(1e17), 0, "log", stats.poisson(1).pmf),
        (F.LinearNegativeBinomial(1e-20), 0, "log", stats.poisson(1).pmf),
        (F.LinearNegativeBinomial(1), -800, "log", lambda k: k == 0),
        (F.Binomial(10**20), "-20*log(10)", "logit", stats.poisson(1).pmf),
        (F.BetaBinomial(3, 1e-200), 0, "logit", lambda k: np.isin(k, [0, 3]) / 2),
        (F.BetaBinomial(3, 1e200), 0, "logit", stats.binom(3, 0.5).pmf),
        (F.BetaBinomial(3, 2), 800, "logit", lambda k: k == 3),
    ],
)
def test_counts(family, eta, link, mass):
    k = np.arange(1, 5)
    shares = (draws(family, eta, link)[:, None] == k).mean(axis=0)
    assert shares == pytest.approx(1.0 * mass(k), abs=4 * 0.5 / SIZE**0.5)


@pytest.mark.parametrize(
    ("family", "eta", "link", "law"),
    [
        (F.Poisson(), 45, "log", stats.norm(np.exp(45), np.exp(22.5))),
        (F.TruncatedPoisson(), 36, "log", stats.norm(np.exp(36), np.exp(18))),
        (F.NegativeBinomial(2), 60, "log", stats.gamma(2, scale=np.exp(60) / 2)),
        (F.Binomial(10**20), 0, "logit", stats.norm(5e19, 5e9)),
        (F.InverseGaussian(1), 60, "log", stats.levy()),
        (F.Gamma(1e20), 0, "log", stats.norm(1, 1e-10)),
        (F.Beta("2*exp(300)"), -300, "logit", stats.gamma(2, scale=np.exp(-300) / 2)),
        (F.Tweedie(1e-20, 1.5), 0, "log", stats.norm(1, 1e-10)),
    ],
)
def test_measurements_and_huge_counts(family, eta, link, law):
    assert stats.kstest(draws(family, eta, link), law.cdf).pvalue > 1e-4


@pytest.mark.parametrize(("family", "link"), [(F.Poisson(), "log"), (F.LogNormal(1), "identity")])
def test_an_overflow_is_an_error(family, link):
    with pytest.raises(mg.ModelError, match="too large for a float"):
        draws(family, 800, link)


def test_a_float_equals_the_decimal_that_it_is_compared_with():
    model = mg.GLMM("(dose == 0.3) + 2*(dose > 0.1)", link="identity", family=F.Gaussian(0), random=[])
    assert model.simulate(3, {"dose": [0.1, 0.2, 0.3]}).tolist() == [0, 2, 3]
