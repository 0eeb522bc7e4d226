"""The quasi-Monte Carlo estimate against exact values."""

import math

import numpy as np
import pytest
from scipy.special import digamma, expit

import marginalize as mg
from marginalize.derivation.existence import require_existence
from marginalize.derivation.sampling import estimate
from marginalize.symbolic.expressions import to_expr
from marginalize.symbolic.nodes.binding import outermost
from marginalize.symbolic.nodes.expectation import Expectation

NAMES = [f"b{i}" for i in range(5)]
EXCHANGEABLE = mg.Normal(NAMES, cov=[[1 + (i == j) for i in range(5)] for j in range(5)])
STANDARD = mg.Normal("b", sd=1)


def mean(text, *laws):
    return Expectation(to_expr(text), *laws)


def sampled(expr, samples=2**12, seed=0):
    for node in outermost(expr, Expectation):
        require_existence(node)
    return estimate(expr, samples=samples, seed=seed)


def assert_near(result, truth, relative=0.02):
    assert abs(result.value - truth) < 4.5 * result.standard_error < 4.5 * relative * abs(truth)


def test_an_orthant_in_five_dimensions():
    # With correlation 1/2, each of six exchangeable variables is as likely as any other to be the least.
    # The positive factors change no sign, but keep the rules from closing it.
    steps = (f"Heaviside({name}*(1 + {NAMES[i - 1]}**2))" for i, name in enumerate(NAMES))
    derivation = mg.expect("*".join(steps), EXCHANGEABLE)
    result = derivation.estimate(samples=10_000)
    assert_near(result, 1 / 6)
    assert result.samples == 2**14
    assert str(result).startswith("about 0.16")
    assert "standard error" in str(result)


def test_the_seed_fixes_the_result():
    expr = mean("expit(b0*b1 + b2 + b3*b4)", EXCHANGEABLE)
    assert sampled(expr, seed=3) == sampled(expr, seed=3) != sampled(expr, seed=4)


def test_the_standard_error_of_a_ratio_is_honest():
    ratio = mean("exp(b0/4)*b1**2", EXCHANGEABLE) / mean("exp(b0/4)", EXCHANGEABLE)
    results = [sampled(ratio, 2**10, seed) for seed in range(25)]
    scores = [(result.value - (2 + 1 / 16)) / result.standard_error for result in results]
    assert 0.6 < math.sqrt(np.mean(np.square(scores))) < 1.5


@pytest.mark.parametrize(
    ("text", "laws", "truth"),
    [
        ("exp(-w*exp(s))", [mg.Gamma("w", shape=1), mg.LogGamma("s", shape=2)], 1 - 0.596347362323194),
        ("exp(-4*exp(s))", [mg.LogPositiveStable("s", alpha="0.5")], math.exp(-2)),
        ("Abs(u) + Abs(v)", [mg.StudentT(["u", "v"], df=4)], 2),
        ("u*v", [mg.Discrete("u", points=[1, 5], probs=[0.7, 0.3]), mg.Beta("v", a=1, b=3)], 0.55),
        ("b", [mg.Density("b", pdf="3*b**2/8", support=(0, 2))], 1.5),
    ],
)
def test_other_laws(text, laws, truth):
    assert_near(sampled(mean(text, *laws)), truth)


def test_inner_expectations():
    free = mean("u**2", mg.Normal("u", sd=2))
    assert_near(sampled(Expectation((to_expr("b") + free) ** 2, STANDARD)), 17)
    nodes, weights = np.polynomial.hermite_e.hermegauss(60)
    weights /= weights.sum()
    truth = (expit(nodes[:, None] + nodes) @ weights) ** 2 @ weights
    assert_near(sampled(Expectation(mean("expit(b + u)", mg.Normal("u", sd=1)) ** 2, STANDARD)), truth)


def test_a_closed_form_needs_no_samples():
    result = mg.expect("exp(b)", STANDARD).estimate()
    assert (result.value, result.standard_error, result.samples) == (pytest.approx(math.exp(0.5)), 0, 0)


@pytest.mark.parametrize(
    ("text", "laws"),
    [
        ("expit(b0*b1)/(60 + b2 + b3*b4/100)", [EXCHANGEABLE]),
        ("expit(b0*b1*b2)*exp(exp((b3 + b4)/50))", [EXCHANGEABLE]),
        ("exp(b0*b1*b2/1000)*expit(b3*b4)", [EXCHANGEABLE]),
        ("expit(b0*b1*b2*b3)*log(b4 + 50)", [EXCHANGEABLE]),
        ("expit(b*c)*c", [STANDARD, mg.Cauchy("c")]),
        ("exp((u + v)/100)", [mg.StudentT(["u", "v"], df=30)]),
    ],
)
def test_an_expectation_that_does_not_exist_gets_no_number(text, laws):
    with pytest.raises((mg.DivergentError, mg.AccuracyError), match=r"exist|diverge|infinite"):
        mg.expect(text, *laws).estimate()


@pytest.mark.parametrize(
    ("text", "truth"),
    [
        ("sqrt(b0^2 + b1^2 + b2^2 + b3^2 + b4^2)", 8 * math.sqrt(2 / math.pi) / 3),
        ("log(b0^2 + b1^2 + b2^2 + b3^2 + b4^2)", digamma(2.5) + math.log(2)),
        ("exp(b0)/(exp(b0) + exp(b1) + exp(b2) + exp(b3) + exp(b4))", 1 / 5),
        ("log(expit(b0*b1 + b2*b3 + b4)) - log(expit(-b0*b1 - b2*b3 - b4)) + 30", 30),
    ],
)
def test_unbounded_integrands_are_shown_to_exist(text, truth):
    assert_near(sampled(mean(text, mg.Normal(NAMES, sd=1))), truth)


@pytest.mark.parametrize("text", ["Heaviside(b - 7)", "exp(9*b)", "exp(1000*b)", "expit(b - 1000)"])
def test_what_sampling_cannot_see_is_refused(text):
    with pytest.raises(mg.AccuracyError):
        sampled(mean(text, STANDARD))


@pytest.mark.parametrize(
    "options", [{"samples": 10}, {"samples": 2**40}, {"samples": 5000.5}, {"seed": -1}, {"seed": None}]
)
def test_bad_arguments(options):
    with pytest.raises(mg.ModelError, match=next(iter(options))):
        mg.expect("expit(1 + b/2)", STANDARD).estimate(**options)
