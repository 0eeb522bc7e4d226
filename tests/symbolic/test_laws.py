import inspect
import math
import pickle

import numpy as np
import pytest
import sympy
from scipy import special, stats

import marginalize as mg


def bridge_cdf(x, rate=0.6):
    return 1 - (np.pi / 2 - np.arctan((np.exp(rate * x) + np.cos(rate * np.pi)) / np.sin(rate * np.pi))) / (
        np.pi * rate
    )


LAWS = [
    (mg.Normal("b", mean=1, var=4), stats.norm(1, 2).cdf),
    (mg.StudentT("b", df=3, loc=1, scale=2), stats.t(3, 1, 2).cdf),
    (mg.Laplace("b", loc=1, scale=2), stats.laplace(1, 2).cdf),
    (mg.Logistic("b", loc=1, scale=2), stats.logistic(1, 2).cdf),
    (mg.Cauchy("b", loc=1, scale=2), stats.cauchy(1, 2).cdf),
    (mg.Uniform("b", low=-1, high=3), stats.uniform(-1, 4).cdf),
    (mg.SkewNormal("b", loc=1, scale=2, shape=-3), stats.skewnorm(-3, 1, 2).cdf),
    (mg.Bridge("b", phi=0.6), bridge_cdf),
    (mg.Gamma("b", shape=0.7, scale=2), stats.gamma(0.7, scale=2).cdf),
    (mg.LogGamma("b", shape=0.7, scale=2), stats.loggamma(0.7, loc=math.log(2)).cdf),
    (mg.InverseGaussian("b", mean=2, shape=3), stats.invgauss(2 / 3, scale=3).cdf),
    (mg.Beta("b", a=2, b=0.8), stats.beta(2, 0.8).cdf),
    (mg.LogPositiveStable("b", alpha=0.5), lambda x: special.erfc(np.exp(-x / 2) / 2)),
    (
        mg.NormalMixture("b", weights=[0.3, 0.7], means=[-1, 2], sds=[1, 0.5]),
        lambda x: 0.3 * stats.norm.cdf(x + 1) + 0.7 * stats.norm.cdf(2 * (x - 2)),
    ),
]
each_law = pytest.mark.parametrize(("law", "cdf"), LAWS, ids=[type(law).__name__ for law, _ in LAWS])


@each_law
def test_samples_follow_the_law(law, cdf):
    assert stats.kstest(law.sample(4000, seed=1), cdf).pvalue > 0.001


@each_law
def test_expectations_follow_the_law(law, cdf):
    assert float(mg.expect("b < 0.4", law).reference(digits=12)) == pytest.approx(cdf(0.4), rel=1e-10)
    assert pickle.loads(pickle.dumps(law)) == law


def test_several_effects_are_sampled_jointly():
    cov = np.array([[1, 0.6], [0.6, 2]])
    assert np.cov(mg.Normal(["a", "b"], cov=cov).sample(40_000, seed=1).T) == pytest.approx(cov, abs=0.05)
    heavy = mg.StudentT(["a", "b"], df="n", scale=cov).sample(40_000, {"n": 10}, seed=1)
    assert np.cov(heavy.T) == pytest.approx(cov * 10 / 8, abs=0.08)
    points = mg.Discrete(["a", "b"], points=[[0, 1], [2, 3]], probs=[0.25, 0.75]).sample(4000, seed=1)
    assert points.mean(axis=0) == pytest.approx([1.5, 2.5], abs=0.06)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: mg.Normal("b", var=-1), "variance must not be negative"),
        (lambda: mg.Normal("b", sd=-1), "sd must not be negative"),
        (lambda: mg.Normal("b"), "exactly one of"),
        (lambda: mg.Normal("b", 0, 1), "by keyword"),
        (lambda: mg.Normal("b", sigma=1), "unknown parameter"),
        (lambda: mg.Normal("b", sd="b"), "its own law"),
        (lambda: mg.Normal(["b", "b"], sd=1), "declared twice"),
        (lambda: mg.Normal(["a", "b"], cov=[[1, 0.2], [0.3, 1]]), "not symmetric"),
        (lambda: mg.Normal(["a", "b"], cov=[[1, 2], [2, 1]]), "positive semidefinite"),
        (lambda: mg.Normal(["a", "b"], cov=[[0, 1], [1, 1]]), "positive semidefinite"),
        (lambda: mg.Normal(["a", "b"], cov=[[1, 0]]), "2 by 2"),
        (lambda: mg.Discrete("b", points=[0, 1], probs=[0.5, 0.6]), "sum to 1, but sum to 1.1"),
        (lambda: mg.Discrete("b", points=[0, 1], probs=[1.5, -0.5]), "negative"),
        (lambda: mg.Discrete("b", points=[0, 1, 2], probs=[0.5, 0.5]), "one length"),
        (lambda: mg.Bridge("b", phi=1), "below 1"),
        (lambda: mg.Normal([f"b{i}" for i in range(2500)], sd=1), "1 to 100 effects"),
        (lambda: mg.Gamma("b"), "needs shape"),
        (lambda: mg.Gamma("b", shape=float("nan")), "not a finite number"),
        (lambda: mg.Laplace(["a", "b"]), "one effect"),
        (lambda: mg.Density("b", pdf="exp(-b**2)"), "integrates to 1.77245"),
        (lambda: mg.Density("b", pdf="1/b", support=(1, "inf")), "integrates to"),
        (lambda: mg.Density("b", pdf="3*b - 1/2", support=(0, 1)), "negative"),
        (lambda: mg.expect("a", mg.Normal("b", sd=1)), "b is declared but never used"),
        (lambda: mg.expect("b", mg.Normal("b", sd=1), mg.Laplace("b")), "declared twice"),
        (lambda: mg.expect("a*b", mg.Normal("b", sd="a"), mg.Laplace("a")), "independent"),
    ],
)
def test_bad_laws_are_refused(make, cause):
    with pytest.raises(mg.ModelError, match=cause):
        make()


def test_rounding_in_computed_parameters_is_forgiven():
    singular = mg.Normal(["a", "b"], cov=np.outer([0.3, 0.7], [0.3, 0.7]))
    assert float(mg.expect("(a + b)**2", singular).reference()) == pytest.approx(1, rel=1e-14)
    assert mg.expect("b", mg.Discrete("b", points=[0, 1, 2], probs=[1 / 3] * 3)).expr == 1


def test_a_density_of_ones_own():
    law = mg.Density("b", pdf="c*b**2", support=(0, "top"))
    mean = mg.expect("b", law)
    assert str(mean.reference({"c": "3/8", "top": 2}, digits=5)) == "1.5000"
    for value in (mean.reference, mean.evaluate):
        with pytest.raises(mg.ModelError, match="integrate to 1"):
            value({"c": 1, "top": 2})
    assert stats.kstest(law.sample(2000, {"c": 3, "top": 1}, seed=1), lambda x: x**3).pvalue > 0.001


@pytest.mark.parametrize(
    "function",
    [mg.Phi, mg.phi, mg.expit, lambda x: mg.OwenT(x, 2 * x), lambda x: mg.Phi2(x, 1 - 3 * x, x / 2)],
)
def test_derivatives_of_the_functions(function):
    x, at, step = sympy.Symbol("x"), sympy.Rational(3, 5), sympy.Rational(1, 10**12)
    quotient = (function(at + step).evalf(40) - function(at - step).evalf(40)) / (2 * step)
    assert abs(function(x).diff(x).subs(x, at).evalf(30) - quotient) < 1e-20


def test_functions_keep_their_tails_and_print():
    assert float(mg.Phi(-9)) == pytest.approx(special.ndtr(-9), rel=1e-14)
    assert float(mg.phi(1)) == pytest.approx(stats.norm.pdf(1), rel=1e-15)
    assert sympy.latex(mg.Phi(sympy.Symbol("x")) ** 2) == r"\Phi\left(x\right)^{2}"


def test_laws_show_their_parameters():
    assert str(inspect.signature(mg.Beta)).startswith("(effect")
    assert list(inspect.signature(mg.Normal).parameters) == ["effects", "mean", "sd", "var", "cov", "corr"]


def test_sd_and_corr_are_the_covariance():
    matrix = [[1, 0.2, -0.1], [0.2, 1, 0.3], [-0.1, 0.3, 1]]
    law = mg.Normal(["a", "b", "c"], sd=[1, 2, 3], corr=matrix)
    assert np.array(law.matrix, float) == pytest.approx(np.outer([1, 2, 3], [1, 2, 3]) * matrix)
    pair = mg.Normal(["a", "b"], sd=["s", 2], corr="r")
    for method in ("auto", "quadrature"):
        value = mg.expect("a*b*exp(a)", pair).reference({"s": 0.5, "r": -0.25}, digits=12, method=method)
        assert float(value) == pytest.approx(-0.25 * 1.25 * np.exp(0.125))
    for at in ({"s": -1, "r": 0}, {"s": 0, "r": 1.5}):
        with pytest.raises(mg.ModelError):
            mg.expect("a*b", pair).reference(at)


@pytest.mark.parametrize(
    "given",
    [
        {"sd": 1, "corr": -0.6},
        {"var": 1, "corr": 0.5},
        {"sd": 1, "corr": np.eye(3) * 2},
        {"sd": 1, "corr": [[1, 0.9, -0.9], [0.9, 1, 0.9], [-0.9, 0.9, 1]]},
    ],
)
def test_what_is_no_correlation_is_refused(given):
    with pytest.raises(mg.ModelError, match="corr"):
        mg.Normal(["a", "b", "c"], **given)


def test_a_gamma_law_by_its_moments_may_have_no_variance():
    law = mg.Gamma("w", mean="m", var="v")
    at = {"m": 2, "v": np.array([0, 0.5])}
    twin = stats.gamma(8, scale=0.25)
    for text, function in [("exp(-w)", lambda w: np.exp(-w)), ("atan(w)", np.arctan), ("w >= 2", None)]:
        want = [function(2), twin.expect(function)] if function else [1, twin.sf(2)]
        assert mg.expect(text, law).evaluate(at) == pytest.approx(want, rel=1e-8)
    assert mg.expect("w**3", law).reference({"m": 2, "v": 0}, method="quadrature").value == 8
    assert list(law.sample(2, {"m": 2, "v": 0})) == [2, 2]
    with pytest.raises(mg.ModelError, match="mean and var"):
        mg.Gamma("w", shape=1, var=1)


@pytest.mark.parametrize(
    ("law", "want"),
    [
        (mg.Normal(["a", "b", "c"], mean=[1, 2, 3], sd=[1, 2, 3], corr=0.5), 3 + 1.5),
        (mg.StudentT(["a", "b", "c"], df=4, scale=[[2, 0, 1], [0, 1, 0], [1, 0, 3]]), 2),
        (mg.Discrete(["a", "b", "c"], points=[[1, 2, 3], [4, 5, 6]], probs=[0.5, 0.5]), 13.5),
        (mg.NormalMixture(["a", "b", "c"], weights=[0.5, 0.5], means=[[1, 2, 3], 2], sds=[1, 2]), 3.5),
    ],
)
def test_a_marginal_law_keeps_its_moments(law, want):
    assert mg.expect("a*c", law.marginal(["c", "a"])).evaluate() == pytest.approx(want)
    with pytest.raises(mg.ModelError, match=r"law\.marginal\(\['a', 'c'\]\)"):
        mg.expect("a*c", law)
    with pytest.raises(mg.ModelError, match="unknown effect"):
        law.marginal("d")


@pytest.mark.parametrize(
    ("text", "law", "want"),
    [
        # Each value is the limit for a huge parameter, which is off by about its reciprocal.
        ("Abs(b)", mg.StudentT("b", df=10**7), np.sqrt(2 / np.pi)),
        ("exp(-b**2/2)", mg.StudentT("b", df=10**7 + 1), np.sqrt(0.5)),
        ("sqrt(w)*log(2*w)", mg.Gamma("w", shape=10**7, scale=1e-7), np.log(2)),
        ("exp(-w)", mg.Gamma("w", mean=1, var=1e-7), np.exp(-1)),
        ("b**2", mg.LogGamma("b", shape=10**7), np.log(1e7) ** 2),
        ("sqrt(p)*log(1 - p)", mg.Beta("p", a=10**7, b=10**7 + 0.5), np.sqrt(0.5) * np.log(0.5)),
        ("1/w**2", mg.InverseGaussian("w", mean=2, shape=10**8), 0.25),
    ],
)
def test_huge_whole_parameters_are_not_multiplied_out(text, law, want):
    assert mg.expect(text, law).evaluate() == pytest.approx(want, rel=1e-6)
