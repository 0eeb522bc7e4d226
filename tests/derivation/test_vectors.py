"""Expectations in vectors: points, design matrices, gradients, and the ways to write a product."""

from fractions import Fraction

import mpmath
import numpy as np
import pytest
import sympy
from scipy import special, stats

import marginalize as mg
from marginalize.derivation import arrays
from marginalize.symbolic.expressions import to_expr

LAW = mg.Normal("b", cov="G")
X, BETA, Z, G = (
    np.array([1, 2, -0.5]),
    np.array([-0.4, 0.7, 0.2]),
    np.array([1.0, 2]),
    np.array([[9, 1], [1, 4]]) / 25,
)
AT = {"x": X, "beta": BETA, "z": Z, "G": G}
ETA, V = X @ BETA, Z @ G @ Z
PROBIT = mg.expect("Phi(x'beta + z'b)", LAW)


def exact(array):
    return np.frompyfunc(Fraction, 1, 1)(array)


@pytest.mark.parametrize(
    ("text", "same"),
    [
        ("x′beta", "beta'x"),
        ("x'*beta", "xᵀbeta"),
        ("z'G*z", "z' G z"),
        ("x'beta*z'b", "(x'beta)*(z'b)"),
        ("-x'beta^2", "-((x'beta)^2)"),
        ("(x - 2*w)'(beta + b)", "x'beta + x'b - 2*w'beta - 2*w'b"),
        ("(z - m)'G(z - m)", "z'G z - 2*m'G z + m'G m"),
        ("[1, t]'[[1, 2], [2, 5]] [1, t]", "1 + 4*t + 5*t^2"),
    ],
)
def test_ways_to_write_a_product(text, same):
    assert to_expr(text) == to_expr(same)


@pytest.mark.parametrize(
    "text", ["x'", "'x", "x''y", "x'y'z", "x'3", "[1, 2]", "(t*x)'y", "x[0]", "[1]'[1, 2]"]
)
def test_what_is_no_product(text):
    with pytest.raises(mg.ModelError):
        to_expr(text)


@pytest.mark.parametrize("sizes", [sympy.symbols("p q", integer=True), (3, 2)])
def test_matrix_symbols(sizes):
    x, beta = (sympy.MatrixSymbol(name, sizes[0], 1) for name in ("x", "beta"))
    z, b = (sympy.MatrixSymbol(name, sizes[1], 1) for name in "zb")
    g, at = sympy.MatrixSymbol("G", sizes[1], sizes[1]), {"x": X, beta: sympy.Matrix(BETA), z: Z}
    eta = x.T * beta + z.T * b
    for predictor in (eta, eta[0, 0], sympy.Trace(eta), sympy.DotProduct(x, beta) + (b.T * z)[0, 0]):
        mean = mg.GLMM(predictor, link="log", family="poisson", random=mg.Normal(b, cov=g)).mean()
        assert mean.names == {"x", "beta", "z", "G"}
        assert mean.evaluate({**at, g: G}) == pytest.approx(np.exp(ETA + V / 2), rel=1e-14)
    found = mg.expect(sympy.exp((z.T * b)[0, 0]) * (z.T * g * z)[0, 0], mg.Normal(b, cov=4 * g))
    assert found.evaluate({z: Z, g: G}) == pytest.approx(V * np.exp(2 * V), rel=1e-14)


def test_the_formula_is_in_the_users_matrix_symbols():
    z, b, g = sympy.MatrixSymbol("z", 2, 1), sympy.MatrixSymbol("b", 2, 1), sympy.MatrixSymbol("G", 2, 2)
    found = mg.expect(sympy.exp((z.T * b)[0, 0]), mg.Normal(b, cov=g)).expr
    numbers = {z: sympy.ImmutableMatrix([1, 2]), g: sympy.ImmutableMatrix([[2, 1], [1, 1]])}
    assert found.subs(numbers).doit() == sympy.exp(5)


def test_a_law_with_its_entries_takes_any_function():
    law = mg.Normal("b", mean=[1, 0], cov=G)
    assert mg.expect("b'b", law).evaluate() == pytest.approx(1 + np.trace(G), rel=1e-14)
    assert mg.expect("b[1]*b[2]", LAW).evaluate({"G": G}) == pytest.approx(G[0, 1], rel=1e-14)
    assert np.cov(law.sample(20_000, seed=0).T) == pytest.approx(G, abs=0.02)
    with pytest.raises(mg.ModelError, match="no stated length"):
        mg.expect("b'b", LAW)


def test_multiples_of_matrices():
    mean = mg.expect("exp(z'b)", mg.Normal("b", cov="tau*A + s^2*G"))
    at = {"z": Z, "A": np.eye(2), "G": G, "tau": 0.5, "s": 2}
    assert mean.evaluate(at) == pytest.approx(np.exp(1.25 + 2 * V), rel=1e-13)
    assert mean.subs({"A": np.eye(2)}).subs({"G": G, "z": Z}).evaluate({"tau": 0.5, "s": 2}) == pytest.approx(
        np.exp(1.25 + 2 * V), rel=1e-13
    )
    with pytest.raises(mg.ModelError, match="positive semidefinite"):
        mean.evaluate({**at, "tau": -1})
    series = mg.expect("expit(x'beta + z'b)", LAW).subs({"G": "e*G"}).series("e", 1)
    p = special.expit(ETA)
    assert series.evaluate({**AT, "e": 1}) == pytest.approx(p + p * (1 - p) * (1 - 2 * p) * V / 2, rel=1e-13)


def test_a_product_in_a_law():
    at = {"w": [1, 1], "gamma": [0.5, -0.25], "z": Z}
    for text, size in (("exp(b)", 1), ("exp(z'b)", 5)):
        mean = mg.expect(text, mg.Normal("b", sd="exp(w'gamma)"))
        found = mean.evaluate({name: at[name] for name in mean.names})
        assert found == pytest.approx(np.exp(size * np.exp(0.5) / 2), rel=1e-13)


def test_a_nested_expectation():
    found = mg.expect(mg.Expectation("w*exp(z'b)", LAW), mg.Normal("w", mean=3, sd=1))
    assert found.evaluate({"z": Z, "G": G}) == pytest.approx(3 * np.exp(V / 2), rel=1e-13)


def test_each_way_to_a_value():
    logit, want = mg.expect("expit(x'beta + z'b)", LAW), mg.expect(f"expit({ETA} + b)", mg.Normal("b", var=V))
    want = want.evaluate()
    assert float(logit.reference(AT)) == pytest.approx(want, rel=1e-14)
    assert logit.estimate(AT).value == pytest.approx(want, rel=1e-4)
    assert float(PROBIT.reference(AT, method="quadrature")) == pytest.approx(
        special.ndtr(ETA / (1 + V) ** 0.5)
    )
    assert logit.verify(AT)
    assert logit.subs({"beta": BETA, "G": G}).evaluate({"x": X, "z": Z}) == pytest.approx(want, rel=1e-14)
    assert logit.subs({"z": [1, "t"]}).evaluate({"x": X, "beta": BETA, "G": G, "t": 2}) == pytest.approx(want)
    root = PROBIT.reference({"x": ["sqrt(2)"], "beta": [1], "z": [1], "G": [[1]]})
    assert float(root) == pytest.approx(special.ndtr(1), rel=1e-15)


def test_a_new_effect_does_not_take_the_name_of_a_vector():
    found = mg.expect("expit(x'u + a + c)", mg.Normal(["a", "c"], var=1))
    want = mg.expect("expit(3 + a)", mg.Normal("a", var=2)).evaluate()
    assert found.inputs == {"x", "u"}
    assert found.evaluate({"x": [1, 1], "u": [1, 2]}) == pytest.approx(want, rel=1e-13)


def test_gradients():
    scale, ratio = (1 + V) ** 0.5, ETA / (1 + V) ** 0.5
    density = stats.norm.pdf(ratio)
    wanted = {
        ("beta",): density / scale * X,
        ("z",): -density * ratio / scale**2 * G @ Z,
        ("G",): -density * ratio / scale**2 * np.outer(Z, Z) / 2,
        ("beta", "beta"): -density * ratio / scale**2 * np.outer(X, X),
        ("beta", "z"): density * (ratio**2 - 1) / scale**3 * np.outer(X, G @ Z),
    }
    for names, want in wanted.items():
        slope = PROBIT.diff(names[0]).diff(names[1]) if names[1:] else PROBIT.diff(names[0])
        assert slope.inputs == PROBIT.inputs
        assert slope.evaluate(AT) == pytest.approx(want, rel=1e-13)
        assert np.array(slope.reference(AT), dtype=float) == pytest.approx(want, rel=1e-13)
        assert slope.evaluate({**AT, "x": [X] * 5}) == pytest.approx(np.array([want] * 5), rel=1e-13)
        assert slope.subs({"G": G}).evaluate({"x": X, "beta": BETA, "z": Z}) == pytest.approx(want, rel=1e-13)
        assert slope.verify(AT)


@pytest.mark.parametrize(
    "law", [mg.Normal("b", mean="m", cov="G"), mg.StudentT("b", df=4, loc="m", scale="G")]
)
def test_gradients_of_an_integral_match_differences(law):
    mean, at = mg.expect("expit(x'beta + z'b)", law), {**AT, "m": np.array([0.1, 0.2])}
    for name in ("z", "m", "G"):
        step = np.array([[1, 2], [2, -1]]) if name == "G" else np.array([1, -3])
        up, down = (mean.evaluate({**at, name: at[name] + h * step}) for h in (1e-6, -1e-6))
        slope = mean.diff(name)
        assert np.sum(slope.evaluate(at) * step) == pytest.approx((up - down) / 2e-6, rel=1e-6)
    again = mean.diff("G").subs({"x": X}).evaluate({name: at[name] for name in at if name != "x"})
    assert again == pytest.approx(slope.evaluate(at), rel=1e-12)


def test_inner_products_that_cancel_keep_their_digits():
    rng = np.random.default_rng(0)
    beta, root = rng.normal(size=7) * 10.0 ** rng.integers(-8, 8, 7), rng.integers(-9, 9, (3, 2))
    x, z = rng.normal(size=(60, 7)), rng.normal(size=(60, 3))
    closeness = 1 - 10.0 ** -rng.uniform(0, 18, 60)
    x[:, 0] = -closeness * (x[:, 1:] @ beta[1:]) / beta[0]
    z[:30] = np.cross(*root.T) * (1 + 1e-9 * rng.normal(size=(30, 3)))
    x[:3] *= [[1e-200], [1e200], [0]]
    at = {"x": x, "beta": beta, "z": z, "G": (root @ root.T).astype(float)}
    want = (exact(x) @ exact(beta)).astype(float)
    assert mg.expect("x'beta + z'b", LAW).evaluate(at) == pytest.approx(want, rel=1e-14, abs=0)
    want = ((exact(z) @ root.astype(object)) ** 2).sum(1).astype(float)
    assert mg.expect("0*x'beta + (z'b)^2", LAW).evaluate({"z": z, "G": at["G"]}) == pytest.approx(
        want, rel=1e-14, abs=0
    )


def test_products_that_cancel_each_other_and_exact_decimals():
    gap = mg.expect("x'beta - w'beta + z'b", LAW)
    at = {"x": [1, 1e-30], "w": [[1, 0], [1, 1e-30]], "beta": [0.3, 1], "z": Z, "G": G}
    assert gap.evaluate(at).tolist() == [1e-30, 0]
    assert gap.evaluate({**at, "x": ["0.1", "0.2"], "w": [0, 0], "beta": [2, "-1"]}) == 0
    with mpmath.workdps(40):
        want = float(mpmath.log(mpmath.ncdf(-100)))
    assert PROBIT.evaluate({"x": [1], "beta": [-200], "z": [1], "G": [[3]]}, log=True) == pytest.approx(want)


def test_design_matrices_stay_vectorised(monkeypatch):
    monkeypatch.setattr(arrays, "for_a_double", None)
    rng = np.random.default_rng(0)
    x, z = rng.integers(-1, 2, (2, 3000, 2)).astype(float)
    x[5, 0], beta = np.nan, [0.7, -0.7]
    eta, v = x @ beta, np.einsum("ni,ij,nj->n", z, G, z)
    at = {"x": x, "beta": beta, "z": z, "G": G}
    assert PROBIT.evaluate(at) == pytest.approx(special.ndtr(eta / np.sqrt(1 + v)), rel=1e-13, nan_ok=True)
    want = mg.expect("expit(eta + b)", mg.Normal("b", var="v")).evaluate({"eta": eta, "v": v})
    assert mg.expect("expit(x'beta + z'b)", LAW).evaluate(at) == pytest.approx(want, rel=1e-12, nan_ok=True)
    draws = PROBIT.evaluate({**at, "G": np.array([G, 0 * G])[:, None]})
    assert draws[1] == pytest.approx(special.ndtr(eta), rel=1e-13, nan_ok=True)
    assert PROBIT.evaluate({**at, "x": x[:0], "z": z[:0]}).shape == (0,)


@pytest.mark.parametrize("method", ["reference", "evaluate", "estimate", "verify"])
@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"beta": [1, 2]}, "beta has 2 and x has 3"),
        ({"z": [1]}, "G has 2 and z has 1"),
        ({"G": [[1, 2], [2, 1]]}, "G must be positive semidefinite"),
        ({"G": [[0, 1e-9], [1e-9, 1]]}, "G must be positive semidefinite"),
        ({"G": [[1, 0], [0.5, 1]]}, "G is not symmetric"),
        ({"G": [1, 2]}, "G is a matrix"),
        ({"G": [[1, 0], [1]]}, "rows of G"),
        ({"x": 1}, "x is a vector"),
        ({"x": [1, "a", 2]}, "of x"),
        ({"x": [1, np.inf, 2]}, "of x"),
    ],
)
def test_a_wrong_point_is_named(method, change, words):
    with pytest.raises(mg.ModelError, match=words):
        getattr(PROBIT, method)({**AT, **change})


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: mg.expect("z'b + z", LAW), "z is used both as a vector and as a number"),
        (lambda: mg.expect("z'b + x'G", LAW), "G is used both as a matrix and as a vector"),
        (lambda: mg.expect("b", mg.Normal("b", cov=G)), "b is used both"),
        (lambda: mg.expect("z'b", mg.Gamma("b", shape=1)), "Normal or StudentT"),
        (lambda: mg.expect("z'b", mg.Normal("b", mean=1, cov="G")), "mean is a vector"),
        (lambda: mg.expect("b'c", LAW, mg.Normal("c", cov="H")), "stated length|another effect"),
        (lambda: mg.Normal("b", mean=[1, 2, 3], cov=G), "length"),
        (lambda: mg.Normal("b", cov=[[1, 2], [2, 1]]), "positive semidefinite"),
        (lambda: mg.expect("z'b", mg.Normal("b", cov=[[2]])).evaluate({"z": Z}), "z has 2"),
        (lambda: mg.expect("z'b", mg.Normal("b", cov="G - H")), "positive semidefinite"),
        (lambda: to_expr("x'[[1, 2], [0, 1]] y"), "not symmetric"),
        (lambda: PROBIT + "x", "x is used both"),
        (lambda: PROBIT.solve("x", 0.5), "x is a vector"),
        (lambda: PROBIT.reference({"x": X}), "missing a value for G, beta, z"),
        (lambda: PROBIT.reference({**AT, "x": [X, X]}), "evaluate takes many"),
        (lambda: PROBIT.evaluate({**AT, "x": [X] * 2, "z": [Z] * 3}), "do not broadcast"),
        (lambda: mg.expect("x[4] + z'b", LAW).evaluate({"x": X, "z": Z, "G": G}), "no entry 4"),
        (lambda: mg.check(np.sin, PROBIT, over=AT), "is a matrix"),
    ],
)
def test_refusals(call, words):
    with pytest.raises(mg.ModelError, match=words):
        call()


def test_a_vector_that_cancels_is_still_checked():
    mean = mg.expect("x'beta + z'b", LAW)
    assert mean.inputs == {"x", "beta"}
    with pytest.raises(mg.ModelError, match="G must be positive semidefinite"):
        mean.evaluate({**AT, "G": -G})
