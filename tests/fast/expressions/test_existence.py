"""No value for an expression that holds an expectation which does not exist, however it cancels."""

import numpy as np
import pytest
import sympy

import marginalize as mg
from marginalize.fast import Evaluator, enclose
from marginalize.symbolic.building import symbol
from marginalize.symbolic.expressions import to_expr

s, x = map(symbol, "sx")


def E(text, *laws):
    return mg.Expectation(to_expr(text), *laws)


def cauchy(name):
    return mg.Cauchy(name, scale="s")


def normal(name):
    return mg.Normal(name, sd="s")


B, C = E("b", cauchy("b")), E("c", cauchy("c"))
CASES = {
    "inside one": E("b - c", cauchy("b"), cauchy("c")),
    "not real": E("log(b) - log(c)", normal("b"), normal("c")),
    "with an outer effect": E("exp(a + b) - exp(a + c)", normal("a"), cauchy("b"), cauchy("c")),
    "one effect twice": E("log(b) - log(c)", mg.Normal(["b", "c"], cov=[[1, 1], [1, 1]])),
    "equal kernels": B - C + 1,
    "ratio": B / C,
    "logarithms": sympy.log(B) - sympy.log(C) + 1,
    "merged": E("exp(b + x)", cauchy("b")) - E("exp(c + x)", cauchy("c")) + 1,
    "complement": 1 - E("1 - exp(-b^3)", normal("b")) - E("exp(-c^3)", normal("c")) + x,
    "times zero": 1 + (abs(s) - s) * B,
    "to the power zero": B ** (abs(s) - s),
    "zero at this point": 1 + (x - 1) * B,
    "zero scale": E("(Abs(s) - s)*b + expit(b)", cauchy("b")) + E("(x - 1)*c", cauchy("c")),
    "mirrored": 1 + E("1/(b - 1/2)", mg.Uniform("b", low=0, high=1)),
    "mirrored ends": 1 + E("1/b - 1/(1 - b)", mg.Uniform("b", low=0, high=1)),
    "branch taken": sympy.Piecewise((B - C + 1, x > 0), (1, True)),
    "condition": sympy.Piecewise((E("expit(b)", normal("b")), B > 0), (E("expit(c)", normal("c")), True)),
    "bounded outside": mg.expit(B) + mg.expit(-C),
    "nested": E("expit(a)", normal("a")).with_body(mg.expit(symbol("a") + B - C)),
    "constant not real": 1 + E("expit(b + sqrt(-x))", normal("b")) - E("expit(c + sqrt(-x))", normal("c")),
    "covariance": E("b^2", cauchy("b")) - B**2,
}


@pytest.mark.parametrize("log", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_it_is_declined(name, log):
    evaluator = Evaluator(CASES[name], [s >= 0], log)
    assert len(evaluator({"s": np.array(1.0), "x": np.array(1.0)})[1]) == 1
    assert len(evaluator({"s": np.array([1.0, 2.0]), "x": np.array(1.0)})[1]) == 2


@pytest.mark.parametrize("name", CASES)
def test_it_has_no_enclosure(name):
    assert np.isnan(enclose(CASES[name], {"s": (1, 2), "x": (1, 1)})).all()


def test_a_statement_about_it_is_not_true():
    assert len(Evaluator(x, [B - C + 1 > 0])({"s": np.array(1.0), "x": np.array(1.0)})[1]) == 1


def test_a_branch_that_is_not_taken_need_not_exist():
    values, pending = Evaluator(CASES["branch taken"])({"s": np.array(1.0), "x": np.array([-1.0, 1.0])})
    assert values[0] == 1 and pending.tolist() == [1]


def test_what_exists_may_cancel():
    expr = E("exp(b + x)", normal("b")) / E("exp(c + x)", normal("c"))
    values, pending = Evaluator(expr)({"s": np.array(1.0), "x": np.array([1.0, 2000])})
    assert values == pytest.approx(1, rel=1e-13) and not len(pending)
