"""`evaluate` against `reference`, with which it shares no numerical code."""

from collections import Counter
from functools import cache

import mpmath
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import marginalize as mg
from marginalize.derivation import public, state
from marginalize.fast import Evaluator
from marginalize.fast.quadrature.kernel import Kernel

LINKS = [
    "expit(ETA)",
    "Phi(ETA)",
    "(1 - exp(-exp(ETA)))",
    "exp(-exp(-ETA))",
    "(1/2 + atan(ETA)/pi)",
    "log(1 + exp(ETA))",
    "(1 - expit(ETA))",
]
FACTORS = ["1", "(m + b)^2", "Abs(m + b - 1)", "expit(2 - m - b)", "Heaviside(b - 1/3)", "Phi(m + b/2)"]
LAWS = {
    "normal": lambda: mg.Normal("b", sd="s"),
    "t": lambda: mg.StudentT("b", df=5, scale="s"),
    "logistic": lambda: mg.Logistic("b", scale="s"),
    "gamma": lambda: mg.Gamma("b", shape="1/2", scale="s"),
}
locations = st.floats(-8, 8).map(lambda m: round(m, 6) + 1e-7) | st.sampled_from([-600.0, -45.0, 45.0])
scales = st.floats(-6, 3).map(lambda power: 10**power)


@cache
def derived(text, law):
    return mg.expect(text.replace("ETA", "(m + b)"), LAWS[law]())


def fast(derivation, at, log=False):
    """The values, which must all come from the vectorised path."""
    statements = [c.holds for c in derivation.requirements + derivation.conditions]
    arrays = {name: np.asarray(value, float) for name, value in at.items()}
    values, pending = Evaluator(derivation.result, statements, log)(arrays)
    assert not len(pending)
    return values


def assert_agree(derivation, at, values, log=False):
    columns = np.broadcast_arrays(values, *at.values())
    for value, *point in zip(*map(np.ravel, columns), strict=True):
        want = derivation.reference(dict(zip(at, map(float, point), strict=True)), 40 if log else 18).value
        with mpmath.workdps(40):
            want = float(mpmath.log(want) if log else want)
        assert value == pytest.approx(want, rel=1e-13, abs=1e-322), point


@settings(derandomize=True, deadline=None, max_examples=80, database=None)
@given(st.sampled_from(LINKS), st.integers(1, 2), locations, scales)
def test_links_under_normal_effects_are_right_and_never_declined(link, power, m, s):
    derivation, at = derived(f"{link}^{power}", "normal"), {"m": m, "s": s}
    value = fast(derivation, at)
    if link == "exp(-exp(-ETA))" and m + 40 * s < -7:
        assert value == 0  # below exp(-exp(7)) + Phi(-40), and too small for `reference` to find
    else:
        assert_agree(derivation, at, value)


@settings(derandomize=True, deadline=None, max_examples=30, database=None)
@given(
    st.sampled_from(LINKS),
    st.sampled_from(FACTORS),
    st.sampled_from(list(LAWS)),
    st.floats(-6, 6),
    st.floats(0.05, 8),
)
def test_products_under_any_law(link, factor, law, m, s):
    derivation, at = derived(f"{link}*{factor}", law), {"m": round(m, 9), "s": s}
    assert_agree(derivation, at, derivation.evaluate(at))


def glmm(link, family="bernoulli"):
    return mg.GLMM("m + b", link=link, family=family, random=LAWS["normal"]())


QUANTITIES = {
    "logit icc": lambda: glmm("logit").icc(),
    "probit icc": lambda: glmm("probit").icc(),
    "cloglog icc": lambda: glmm("cloglog").icc(),
    "cauchit icc": lambda: glmm("cauchit").icc(),
    "log icc": lambda: glmm("log", "poisson").icc(),
    "logit slope": lambda: glmm("logit").mean().diff("m"),
    "logit slope in sd": lambda: glmm("logit").mean().diff("s"),
    "probit category": lambda: glmm("probit", mg.families.Ordinal([-1, "0.5"])).probability(1),
    "logit category": lambda: glmm("logit", mg.families.Ordinal([-1, "-0.999"])).probability(1),
    "truncated Poisson": lambda: glmm("log", mg.families.TruncatedPoisson()).mean(),
    "truncated negative binomial": lambda: glmm("log", mg.families.TruncatedNegativeBinomial(2.5)).mean(),
    "Poisson 200": lambda: glmm("log", "poisson").probability(200),
    "binomial": lambda: glmm("logit", mg.families.Binomial(500)).probability(170),
    "power": lambda: derived("Abs(ETA)^(3/2)", "normal"),
}


@pytest.mark.parametrize("name", QUANTITIES)
def test_common_quantities_stay_vectorised(name):
    derivation = QUANTITIES[name]()
    at = {"m": [-12.0, 0.001, 1.5, 4.0, -2.0], "s": [1.0, 2.0, 1e-3, 0.1, 20.0]}
    assert_agree(derivation, at, fast(derivation, at))


@pytest.mark.parametrize("link", [*LINKS[:3], "exp(ETA)", "exp(ETA) + exp(2*ETA)"])
def test_logarithms_are_finite_and_accurate_also_near_zero(link):
    derivation = derived(link, "normal")
    at = {"m": [-5000.0, -900.0, -1.0, 4.0, 30.0], "s": [2.0, 10.0, 300.0, 1.0, 4.0]}
    assert_agree(derivation, at, fast(derivation, at, log=True), log=True)


def test_the_logarithm_of_a_probit_moment_below_the_range_of_doubles():
    at = {"m": [-70.0], "s": [1.0]}
    values = fast(derived("Phi(ETA)^2", "normal"), at, log=True)
    assert_agree(public(state(derived("Phi(ETA)^2", "normal")).unsolved), at, values, log=True)


@pytest.mark.parametrize("text", ["Phi2(h, k, r)", "OwenT(h, 10*r)", "Phi2(h, k, r) - Phi(h)*Phi(k)"])
def test_bivariate_functions_keep_relative_accuracy_in_the_tails(text):
    derivation = mg.expect(f"{text} + b", mg.Normal("b", sd=1))
    at = {
        "h": [0.3, 0.0, -9.0, -20.0, 8.0, -6.0, 4.872],
        "k": [-1.0, 0.0, -7.0, 3.0, 8.5, 6.0, 1.0],
        "r": [0.5, -0.3, -0.8, 0.999, 0.2, -0.99, 1e-5],
    }
    at = {name: column for name, column in at.items() if name in derivation.names}
    assert_agree(derivation, at, fast(derivation, at))


def test_two_correlated_effects_with_a_singular_covariance_too():
    law = mg.Normal(["b", "c"], cov=[["u", "w"], ["w", "v"]])
    derivation = mg.expect("expit(1 - c)*exp(m + b)/(1 - exp(-exp(m + b)))", law)
    at = {"m": -1.0, "u": [0.5, 2.25], "v": [1.0, 0.25], "w": [0.4, -0.75]}
    assert_agree(derivation, at, fast(derivation, at))


def test_a_small_covariance_of_two_effects():
    law = mg.Normal(["b", "c"], cov=[["s^2", "s^2/2"], ["s^2/2", "s^2"]])
    derivation = mg.GLMM("m + b + c", link="logit", family="bernoulli", random=law).icc("b")
    at = {"m": [3.0], "s": 0.002}
    assert_agree(derivation, at, fast(derivation, at))


@pytest.mark.parametrize("link", ["logit", "cloglog", "cauchit"])
def test_an_icc_over_many_draws_comes_from_panels(link, monkeypatch):
    derivation, at = glmm(link).icc(), {"m": np.linspace(-2.4, -1.6, 300), "s": np.array([[4.0], [4.1]])}
    fast(derivation, at)
    monkeypatch.setattr(Kernel, "_directly", lambda *_: pytest.fail("left the panels"))
    assert_agree(derivation, {"m": -2.4, "s": 4.0}, fast(derivation, at)[0, 0])


@pytest.mark.parametrize("shared", [False, True], ids=["own sd", "one sd"])
@pytest.mark.parametrize(
    "link", [LINKS[0], "expit(ETA)*expit(-ETA)*tanh(ETA/2)", "expit(ETA)*expit(k - ETA)"]
)
def test_large_batches_through_the_panels(link, shared):
    rng, size = np.random.default_rng(5), 6000
    derivation = derived(link, "normal")
    at = {"m": rng.uniform(-3, 3, size), "s": 0.7 if shared else rng.uniform(0, 1.2, size), "k": 0.3}
    at = {name: np.asarray(value) for name, value in at.items() if name in derivation.names}
    values = fast(derivation, at)
    some = {name: value[:8] if value.ndim else value for name, value in at.items()}
    assert_agree(derivation, some, values[:8])
    # All the others against a plain trapezoid rule, which at these sd errs by under 1e-15.
    z = np.arange(-10, 10, 0.125)
    eta = at["m"][:, None] + at["s"][..., None] * z
    other = {"t": np.tanh(eta / 2) / (1 + np.exp(eta)), "k": 1 / (1 + np.exp(eta - 0.3))}
    factor = other["t"] if "tanh" in link else other["k"] if "k" in link else 1
    plain = factor / (1 + np.exp(-eta)) @ np.exp(-z * z / 2) * 0.125 / np.sqrt(2 * np.pi)
    np.testing.assert_allclose(values, plain, rtol=1e-13, atol=1e-16)


@pytest.mark.parametrize(
    "text",
    [
        "expit(ETA)^(1 + exp(-(1000*(m - 0.31))^2))",
        "expit(ETA - 200)*expit(ETA + (m > 0.305)*(m < 0.315))",
        "b*expit(ETA)^(1 + exp(-(1000*(m - 0.31))^2))",
        "max(expit(ETA), (m > 0.305)*(m < 0.315))",
        "expit(ETA)*expit(ETA + (m > 0.305)*(m < 0.315))",
    ],
)
@pytest.mark.parametrize("law", ["normal", "t"])
def test_a_narrow_feature_that_no_effect_smooths_is_not_lost_between_the_nodes(text, law):
    derivation = derived(text, law)
    for at in {"m": 0.31, "s": 1.0}, {"m": [0.31, 0.2], "s": 1.0}:
        assert_agree(derivation, at, derivation.evaluate(at))


def test_an_effect_with_a_mean_times_a_covariate_comes_from_panels(monkeypatch):
    derivation = mg.expect("expit(m + x*(1/2 + b))", mg.Normal("b", sd="s"))
    fast(derivation, at := {"m": 0.3, "x": [-1.5, 0.2, 2.0], "s": 0.8})
    monkeypatch.setattr(Kernel, "_directly", lambda *_: pytest.fail("left the panels"))
    assert_agree(derivation, at, fast(derivation, at))


@pytest.fixture
def integrated(monkeypatch):
    """The number of points of each call for quadrature, by the integral's dimensions and use of panels."""
    counts, directly = Counter(), Kernel._directly

    def counted(kernel, at, parameters, size, log):
        counts[kernel.dimensions, at.interpolated or at.inner_interpolated] += size
        return directly(kernel, at, parameters, size, log)

    monkeypatch.setattr(Kernel, "_directly", counted)
    return counts


def test_a_covariance_of_two_effects_keeps_its_inner_panels(integrated):
    law = mg.Normal(["b", "c"], cov=[[1.3, 0.2], [0.2, 0.4]])
    derivation = mg.GLMM("x/2 + b + c*x", link="logit", family="bernoulli", random=law).icc("b")
    at = {"x": [-1.0, 0.5, 1.5]}
    assert_agree(derivation, at, fast(derivation, at))
    assert integrated[2, True] > integrated[2, False]


THIRD = {
    "exp(ETA)/(1 - (1 + exp(ETA)/k)^-k)": lambda eta, k: (
        np.exp(eta) / -np.expm1(-k * np.log1p(np.exp(eta) / k))
    ),
    "expit(ETA)^k*(expit(ETA) - 1/2)": lambda eta, k: (1 + np.exp(-eta)) ** -k * np.tanh(eta / 2) / 2,
}


@pytest.mark.parametrize(("text", "rtol"), list(zip(THIRD, [1e-13, 1e-9], strict=True)))
def test_a_third_parameter_that_varies_is_interpolated(text, rtol, integrated):
    rng, size = np.random.default_rng(7), 20_000
    at = {"m": rng.uniform(-1, 1, size), "s": rng.uniform(0, 0.8, size), "k": rng.uniform(1, 2, size)}
    at["k"][3] = np.nan
    derived(text, "normal").evaluate(at, rtol=rtol)
    integrated.clear()
    values = derived(text, "normal").evaluate(at, rtol=rtol)
    assert integrated.total() < size / 20
    z = np.arange(-10, 10, 0.125)
    heights = THIRD[text](at["m"][:, None] + at["s"][:, None] * z, at["k"][:, None])
    np.testing.assert_allclose(
        values, heights @ np.exp(-z * z / 2) / np.sqrt(128 * np.pi), rtol=rtol, atol=1e-16
    )


def test_a_narrow_feature_in_a_third_parameter_is_not_lost_between_the_nodes():
    derivation = derived("expit(ETA)*(1 + exp(-(3000*(k - 1.337 + b))^2))", "normal")
    at = {"m": 0.2, "s": 1e-5, "k": [*np.linspace(0.5, 1.337, 3000), 2.0]}
    assert_agree(derivation, {**at, "k": 1.337}, derivation.evaluate(at)[-2])


def test_a_divisor_that_is_usually_positive_may_be_negative():
    derivation = derived("expit(ETA/k)*sqrt(1 + ETA^2/k^2)", "normal")
    for k in [0.7, 2.0], [-0.7, 2.0]:
        assert_agree(derivation, at := {"m": 0.4, "s": 1.5, "k": k}, fast(derivation, at))


def test_a_count_that_must_be_whole_stays_vectorised():
    derivation = glmm("log", "poisson").probability("k")
    assert_agree(derivation, at := {"m": 0.5, "s": 1.0, "k": [1.0, 2.0, 7.0]}, fast(derivation, at))
    with pytest.raises(mg.ModelError):
        derivation.evaluate({**at, "k": [1.0, 2.5]})


@pytest.mark.parametrize(
    ("text", "law"),
    [
        ("exp(-b)", mg.Beta("b", a="k", b=2)),
        ("exp(-700*b)", mg.Beta("b", a="k", b=2)),
        ("exp(-400*k*b)", mg.Beta("b", a=1.5, b=2)),
        ("(1 + k*b)^(-1/2)", mg.Beta("b", a="k", b=2)),
        ("exp(-k/b)", mg.Gamma("b", shape="k")),
    ],
)
def test_series_and_bessel_functions_of_a_single_input(text, law):
    derivation, at = mg.expect(text, law), {"k": [0.5, 1.5]}
    assert_agree(public(state(derivation).unsolved), at, derivation.evaluate(at))


def test_a_closed_form_that_cancels_gives_way_to_its_integral():
    derivation = mg.expect("(m + b)^(1/3)", mg.Gamma("b", shape=2, scale="s"))
    at = {"m": np.array([0.5, 400.0, 3e4]), "s": np.array([1.0, 0.1, 1.0])}
    values, pending = Evaluator(derivation.result, problem=derivation.problem)(at)
    assert derivation.is_closed_form and not len(pending)
    assert_agree(derivation, at, values)
