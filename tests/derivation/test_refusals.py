"""A refusal says what could not be done in the caller's terms, and what to try."""

import pickle

import pytest

import marginalize as mg
from marginalize.precise.quadrature.panels import Panel


@pytest.fixture(scope="module")
def mixtures():
    laws = [
        mg.NormalMixture(f"b{i}", weights=[0.2, 0.3, 0.5], means=[-1, 0, 1 + i], sds=[1, 0.5, 0.3])
        for i in range(14)
    ]
    return mg.expect(f"expit({' + '.join(f'b{i}' for i in range(14))} - 50)", *laws)


def test_evaluate_names_its_tolerance_and_advice_that_works(mixtures):
    with pytest.raises(mg.AccuracyError, match=r"within 1e-13: .* combinations .* Try `estimate") as caught:
        mixtures.evaluate()
    assert "digits" not in str(caught.value)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)
    assert 0 < mixtures.estimate(samples=2**12).value < 1


def test_fewer_digits_are_advised_only_where_they_can_help(mixtures):
    with pytest.raises(mg.AccuracyError, match="cannot deliver 30 digits") as caught:
        mixtures.reference()
    assert "fewer" not in str(caught.value)


@pytest.mark.parametrize(
    ("integrand", "law", "digits"),
    [
        ("1 - exp(-exp(b + 0.3))", mg.Normal("b", sd=1), 4000),
        ("expit(b + 0.3)", mg.StudentT("b", df=3), 4000),
        ("expit(b + c)*expit(b - 2*c + 1)", mg.Normal(["b", "c"], sd=1), 300),
    ],
)
def test_too_many_digits_are_refused_before_any_rule_is_applied(integrand, law, digits, monkeypatch):
    monkeypatch.setattr(Panel, "integral", lambda *_: pytest.fail("a rule was applied"))
    with pytest.raises(mg.AccuracyError, match="Try fewer digits, or `estimate"):
        mg.expect(integrand, law).reference(digits=digits)
