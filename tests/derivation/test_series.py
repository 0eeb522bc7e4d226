"""Expansions about zero."""

import pickle
from dataclasses import replace

import pytest
import sympy

import marginalize as mg
from marginalize.derivation import public, state

VARIANCE, SD = mg.Normal("b", var="v"), mg.Normal("b", sd="v")
FRAILTY = mg.Gamma("w", mean=1, var="v")
LOGIT = mg.expect("expit(eta + b)", VARIANCE)
eta, v = sympy.symbols("eta v")


def binary(link, predictor="eta + b"):
    return mg.GLMM(predictor, link=link, family="bernoulli", random=VARIANCE)


def averaged():
    model = binary("logit", "eta + x + b")
    return model.average(model.icc(), over={"x": [0, 1, 2.5]})


def test_the_logit_mean_is_as_printed_and_keeps_its_digits_in_the_tails():
    p, q = mg.expit(eta), mg.expit(-eta)
    found = pickle.loads(pickle.dumps(LOGIT.series("v", 2)))
    printed = p + v * p * q * (1 - 2 * p) / 2 + v**2 * p * q * (1 - 2 * p) * (1 - 12 * p * q) / 8
    assert sympy.expand(found.expr - printed) == 0
    assert found.evaluate({"eta": -700, "v": 1}) == pytest.approx(1.625 * float(sympy.exp(-700)), rel=1e-12)
    assert found.subject.remainder.exp == 3


@pytest.mark.parametrize(
    "quantity",
    [
        lambda: LOGIT,
        lambda: LOGIT.diff("eta"),
        lambda: LOGIT.solve("eta", "p").subs({"p": "expit(eta)"}),
        lambda: mg.combine("log(m/(1 - m))", m=LOGIT),
        lambda: binary("logit").icc() / "v",
        lambda: binary("probit").icc(),
        lambda: binary("cloglog").mean(),
        averaged,
        lambda: mg.expect("b", VARIANCE, given="expit(eta + b)"),
        lambda: mg.expect("expit(eta + b)", mg.Laplace("b", scale="v")),
        lambda: mg.expect("expit(eta + v + b)", mg.Normal("b", sd=1)),
        lambda: mg.expect("exp(-w*eta)", FRAILTY),
        lambda: mg.expect("expit(eta + log(w))", FRAILTY),
        lambda: mg.expect("eta*log(w)", FRAILTY),
        lambda: mg.expect("expit(eta*u)", mg.Beta("u", a="2 + v", b=1)),
    ],
)
def test_the_error_is_of_the_next_order(quantity):
    exact, point = quantity(), {"eta": "0.7", "v": "1e-4"}
    gap = exact.reference(point, 20).value - exact.series("v", 2).reference(point, 20).value
    assert abs(gap) < 2e-12


@pytest.mark.parametrize(
    ("integrand", "law", "message"),
    [
        ("abs(b)", VARIANCE, r"v\^\(1/2\)"),
        ("Max(0, eta + b)", VARIANCE, "kink"),
        ("expit(eta + b)", mg.Cauchy("b", scale="v"), "does not exist"),
        ("exp(b)/v", VARIANCE, "without bound"),
        ("exp(-v^4/b^4)", mg.Normal("b", sd=1), "does not exist"),
        ("cos(v*b)", mg.Cauchy("b", scale=1), "no series"),
        ("b^2", mg.StudentT("b", df="v"), "near there"),
        ("log(b^2)", VARIANCE, "no series"),
    ],
)
def test_where_there_is_no_series_the_reason_is_given(integrand, law, message):
    with pytest.raises(mg.ModelError, match=message):
        mg.expect(integrand, law).series("v", 1)


def test_a_kink_can_have_a_series_in_the_sd():
    assert mg.expect("abs(b)", SD).series("v", 3).expr == sympy.sqrt(2 / sympy.pi) * v


def test_the_quantity_must_exist_and_the_label_stays():
    found = mg.expect("exp(b)", mg.Laplace("b", scale="v")).series("v", 2)
    with pytest.raises(mg.DivergentError):
        found.reference({"v": 2})
    for later in found, found * 2, found.diff("v"), found.subs({"v": "0.1"}):
        assert "series approximation" in str(later)


def test_verify_notices_a_wrong_coefficient():
    found = state(LOGIT.series("v", 2))
    step = found.steps[-1]
    wrong = replace(step, after=step.after + step.remainder.base**2 / 10**4)
    assert public(found).verify({"eta": 1, "v": 1})
    assert not public(replace(found, steps=(wrong,))).verify({"eta": 1, "v": 1})


@pytest.mark.parametrize("order", [-1, 1.5, True, 31])
def test_the_order_is_checked(order):
    with pytest.raises(mg.ModelError, match="whole number"):
        LOGIT.series("v", order)


def test_an_sd_written_as_a_root_makes_a_variance_of_its_name():
    mean = mg.expect("expit(eta + b)", mg.Normal("b", sd="sqrt(v)"))
    assert mean.series("v", 2).expr == LOGIT.series("v", 2).expr


def test_subs_keeps_the_powers_apart():
    assert LOGIT.series("v", 2).subs({"eta": "x"}).expr == LOGIT.subs({"eta": "x"}).series("v", 2).expr
