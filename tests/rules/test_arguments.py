"""Each line of a rule's argument equals the expectation that it starts from."""

import pickle

import pytest

import marginalize as mg
from marginalize import rules
from marginalize.derivation import estimates
from marginalize.rules import catalogue
from marginalize.rules.arguments.table import ARGUMENTS

NORMAL = mg.Normal("b", mean="m", sd="s")
PAIR = mg.Normal(["b", "c"], cov=[[1, 0.3], [0.3, 0.5]])
POINT = {"a": "0.4", "m": "-0.3", "s": "0.7", "k": "2.5"}
CASES = {
    "completing the square": ("exp(a + 2*b)", NORMAL),
    "the normal integral": ("exp(a*b - b**2)", NORMAL),
    "again a normal density": ("exp(b)*Phi(a - b)", NORMAL),
    "shifts the normal means": ("exp(b)*Phi(a + c)", PAIR),
    "picks out the density": ("Max(a + b, 0)", NORMAL),
    "by parts": ("(a + b)*Phi(b)", NORMAL),
    "total probability": ("Phi(a - 2*b)", NORMAL),
    "Owen's formula": ("Phi(a + b)**2", NORMAL),
    "multiplying out": ("(a + b)**3", NORMAL),
    "addition formula": ("sin(a + b)", NORMAL),
    "mirror image": ("expit(b)", mg.Normal("b", sd="s")),
    "characteristic functions": ("expit(a + b)", mg.Bridge("b", phi="s")),
    "its distribution function": ("atan(a + b)", mg.Cauchy("b", scale="s")),
    "slope in the predictor": ("expit(a + b)**2", mg.Bridge("b", phi="s")),
    "an integral of expit": ("log(1 + exp(a + b))", mg.Bridge("b", phi="s")),
    "a gamma integral": ("w*exp(-a*w)", mg.Gamma("w", shape="k", scale="s")),
    "a beta integral": ("expit(b)**k*expit(-b)", mg.Logistic("b")),
    "partial moments": ("Max(w - s, 0)", mg.Gamma("w", shape="k")),
    "tower property": ("exp(-w*exp(b))", mg.Normal("b", sd=1), mg.Gamma("w", shape="k")),
    "density factorises": ("u*sqrt(u + w)", mg.Gamma("u", shape="k"), mg.Gamma("w", shape=2)),
    "integrating against": ("Phi(a + u)", mg.Uniform("u", low=0, high="s")),
}


@pytest.mark.parametrize("words", CASES)
def test_every_line_holds(words):
    found = mg.expect(*CASES[words])
    checked = found.verify({name: POINT[name] for name in found.names}, digits=8)
    assert checked, checked
    assert any(check.line for check in checked.checks)
    assert any(words in line.reason for check in checked.checks for line in check.step.argument)


def test_the_cases_of_a_maximum_add_up():
    step = mg.expect("Max(u, w, y)", *(mg.Uniform(name, low=0, high=1) for name in "uwy")).steps[0]
    cases, _ = rules.argued(step).argument
    assert estimates.sample(cases.value, {}).value == pytest.approx(3 / 4, abs=2e-3)


def test_a_line_that_divides_by_zero_is_left_out():
    assert mg.expect("exp(a + b)*b", NORMAL).verify({"a": 1, "m": 1, "s": 0})


def test_arguments_are_not_made_while_deriving():
    found = mg.expect("Phi(a + b)", NORMAL)
    assert not found.steps[0].argument and rules.argued(found.steps[0]).argument


def test_each_argument_belongs_to_a_rule():
    listed = catalogue.CLOSING
    assert ARGUMENTS.keys() <= {rule.name for rule in (*listed.always, *listed.first, *listed.each)}


def rule_with_lines(node):
    if node.integrand.is_Pow and node.integrand.exp == 2:
        (b,), (mean,) = node.effects, node.laws[0].centre
        centred = mg.Expectation((b - mean) ** 2, *node.laws) + mean**2
        return mg.Rewrite(
            "m**2 + s**2", "the variance", lines=[(centred, "centring"), ("m**2 + s", "a slip")]
        )
    return None


def test_a_users_lines_are_shown_and_checked():
    found = pickle.loads(pickle.dumps(mg.expect("b**2", NORMAL, rules=[rule_with_lines])))
    assert "(centring)" in found.latex() and "centring" not in found.latex(brief=True)
    assert [check.agrees for check in found.verify({"m": 1, "s": 2}).checks] == [True, True, False]
