"""Names and symbols for a quantity and its parts."""

import pytest

import marginalize as mg

LAW = mg.Normal("b", var="v")
MEAN = mg.expect("expit(eta + b)", LAW).named("marginal mean", "mu")


def parts_in_place(quantity):
    subject = quantity.subject
    return subject.restatement.lines[-1].value.xreplace({d.stand_in: d.value for d in subject.definitions})


def test_named_parts_survive_arithmetic_and_subs():
    odds = (1 / (1 / MEAN - 1)).subs({"eta": "2*x"})
    assert [(d.name, d.meaning) for d in odds.subject.definitions] == [("mu", "the marginal mean")]
    assert parts_in_place(odds) == odds.problem


def test_two_quantities_with_one_symbol_stay_apart():
    other = MEAN.subs({"eta": 1})
    for found in MEAN / other, MEAN * 2 - other * 3, mg.combine("a/c", a=MEAN, c=other * 2):
        assert found.subject.restatement is None or parts_in_place(found) == found.problem


def test_a_name_stays_text_and_a_symbol_must_be_new():
    assert r"50\% \& more" in MEAN.named("50% & more").latex("document")
    for taken in "eta", "b":
        with pytest.raises(mg.ModelError, match="cannot be the symbol"):
            MEAN.named(symbol=taken)
