"""The value of a name at which a quantity takes a stated value."""

import pickle

import numpy as np
import pytest
from scipy import optimize, special, stats

import marginalize as mg

NORMAL = mg.Normal("b", sd="s")
LOGIT = mg.expect("expit(a + b)", NORMAL)
NODES, WEIGHTS = np.polynomial.hermite_e.hermegauss(150)


def logit_moment(a, s, power=1):
    return special.expit(a + s * NODES) ** power @ WEIGHTS / WEIGHTS.sum()


def root(function, low, high):
    return optimize.brentq(function, low, high, xtol=1e-15)


@pytest.mark.parametrize(
    ("quantity", "name", "point", "expected"),
    [
        (lambda: mg.expect("Phi(a + b)", NORMAL), "a", {"s": 2, "y": 0.3}, 5**0.5 * special.ndtri(0.3)),
        (lambda: mg.expect("exp(a + b)", NORMAL), "s", {"a": 1, "y": np.exp(3)}, 2),
        (lambda: mg.expect("exp(b)", mg.Laplace("b", scale="s")), "s", {"y": 4 / 3}, 0.5),
        (lambda: mg.expect("b^2", NORMAL) / (mg.expect("b^2", NORMAL) + 4), "s", {"y": 0.2}, 1),
        (
            lambda: mg.expect("exp(-w*H)", mg.Gamma("w", shape="1/t", scale="t")),
            "H",
            {"t": 0.5, "y": 0.25},
            2,
        ),
        (
            lambda: mg.expect("(b > 0)*(c > 0)", mg.Normal(["b", "c"], cov=[[1, "r"], ["r", 1]])),
            "r",
            {"y": 1 / 3},
            0.5,
        ),
    ],
)
def test_a_formula_is_found_where_there_is_one(quantity, name, point, expected):
    found = quantity().solve(name, "y")
    assert found.is_closed_form and name not in found.names
    assert found.evaluate(point) == pytest.approx(expected, rel=1e-12)
    assert found.verify(point, digits=8)


def test_a_root_its_slope_and_its_proof():
    found, point = pickle.loads(pickle.dumps(LOGIT.solve("a", "p"))), {"p": 0.3, "s": 1.5}
    a = root(lambda a: logit_moment(a, 1.5) - 0.3, -5, 5)
    assert found.evaluate(point) == pytest.approx(a, rel=1e-11)
    assert found.diff("p").evaluate(point) == pytest.approx(1 / (0.3 - logit_moment(a, 1.5, 2)), rel=1e-10)
    pytest.importorskip("flint")
    assert float(found.reference(point, 15, certify=True)) == pytest.approx(a, rel=1e-11)


def test_special_values_give_exact_roots():
    found = LOGIT.solve("a", "expit(eta)")
    assert str(found.subs({"s": 0}).expr) == "eta"
    assert found.reference({"eta": 0, "s": 2}).value == 0
    assert LOGIT.solve("a", "p", between=(0, 1)).evaluate({"p": 0.5, "s": 1}) == 0


def test_the_level_may_be_a_quantity_with_conditions_of_its_own():
    found = mg.expect("exp(a + b)", NORMAL).solve("a", mg.expect("exp(c)", mg.Laplace("c", scale="k")))
    assert found.evaluate({"s": 0, "k": 0.5}) == pytest.approx(np.log(4 / 3))
    with pytest.raises(mg.DivergentError):
        found.reference({"s": 1, "k": 2})


def test_the_sd_of_a_stated_icc_is_shown_unique_at_each_point():
    def icc(s):
        mean = logit_moment(-2, s)
        return (logit_moment(-2, s, 2) - mean**2) / (mean * (1 - mean))

    model = mg.GLMM("-2 + b", link="logit", family="bernoulli", random=NORMAL)
    found, levels = model.icc().solve("s", "rho", between=(0, 10)), [0.01, 0.05, 0.2]
    expected = [root(lambda s, rho=rho: icc(s) - rho, 0.01, 3) for rho in levels]
    assert found.evaluate({"rho": [*levels, np.nan]}) == pytest.approx(
        [*expected, np.nan], rel=1e-9, nan_ok=True
    )
    assert "only root" in found.latex() and "only root" in str(found)
    with pytest.raises(mg.AccuracyError, match="no proof"):
        found.reference({"rho": 0.05}, certify=True)


@pytest.mark.parametrize(
    "law",
    [
        mg.StudentT("b", df=3, scale="s"),
        mg.Gamma("b", shape=3, scale="s"),
        mg.Gamma("b", shape=2.3, scale="s"),
    ],
)
def test_a_distribution_function_gives_quantiles(law):
    peer = stats.t(3) if isinstance(law, mg.StudentT) else stats.gamma(float(law.parameters["shape"]))
    found = mg.expect("b < x", law).solve("x", "p").evaluate({"p": 0.9, "s": 2})
    assert found == pytest.approx(2 * peer.ppf(0.9), rel=1e-9)


@pytest.mark.parametrize(
    ("integrand", "between", "level", "message"),
    [
        ("expit(x + b)", None, 1.2, "no value of x"),
        ("expit(x + b)", (0, 1), 0.2, "no value of x from 0 up to 1"),
        ("expit(exp(x) + b)", None, 0.3, "no value of x"),
        ("Phi(x + b)", None, 1, "no value of x"),
        ("Phi(x + b)", (1, 0), 0.5, "empty"),
        ("expit(x + b)*expit(-x - b)", (-9, 9), 0.24, "no value of x"),
        ("expit(x + b)*expit(-x - b)", (-9, 9), 0.1, "several"),
        ("(x + b)^2", None, 5, "several"),
        ("x + b + 2*exp(-1e12*(x - 3.001)^2)", (0, 10), 3.5, "several"),
        ("x + b + (x > 1)", None, 1.5, "cannot be shown"),
        ("1/x + b", (-1, 1), 0, "no value of x|cannot be shown"),
        ("expit(0*x + b)", None, 0.5, "does not depend"),
    ],
)
@pytest.mark.parametrize("method", ["reference", "evaluate"])
def test_no_root_and_several_are_errors_that_say_which(integrand, between, level, message, method):
    with pytest.raises(mg.ModelError, match=message):
        getattr(mg.expect(integrand, NORMAL).solve("x", "y", between), method)({"s": 1, "y": level})


def test_a_root_of_a_random_cubic_is_returned_only_if_it_is_the_only_one():
    found = mg.expect("(x + b)^3 + p*x^2 + q*x", mg.Normal("b", sd=1)).solve("x", "y", between=(-4, 4))
    for p, q, y in np.random.default_rng(5).uniform([-4, -12, -9], [4, 0, 9], (15, 3)):
        roots = [x.real for x in np.roots([1, p, q + 3, -y]) if x.imag == 0 and abs(x) < 4]
        if len(roots) == 1:
            assert found.evaluate({"p": p, "q": q, "y": y}) == pytest.approx(roots[0], rel=1e-10)
        else:
            with pytest.raises(mg.ModelError, match="several" if roots else "no value"):
                found.evaluate({"p": p, "q": q, "y": y})


def test_a_root_can_be_solved_in_turn():
    intercept = LOGIT.solve("a", "p")
    assert intercept.solve("p", -1).evaluate({"s": 2}) == pytest.approx(logit_moment(-1, 2), rel=1e-10)
    found = intercept.solve("s", -1, between=(0, 9)).evaluate({"p": 0.3})
    assert found == pytest.approx(root(lambda s: logit_moment(-1, s) - 0.3, 0, 3), rel=1e-10)


def test_equations_that_share_bounds_keep_their_own_roots():
    intercepts = np.linspace(0.8, 1.2, 40)
    found = LOGIT.solve("s", 0.62, between=(0, 9)).evaluate({"a": intercepts})
    assert [logit_moment(a, s) for a, s in zip(intercepts, found, strict=True)] == pytest.approx([0.62] * 40)
