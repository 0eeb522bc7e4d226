"""Each quantity of a model in vectors, against the same model typed out in scalars."""

import math
import pickle

import numpy as np
import pytest
from scipy import integrate, special, stats

import marginalize as mg
from marginalize.model.quantities import QUANTITIES

G = [["0.36", "0.05"], ["0.05", "0.16"]]
VECTORS = {"x": [1, 2], "beta": ["-0.4", "0.3"], "z": [1, 2], "G": G, "delta": "0.5", "treated": 1}
SCALARS = {"t": 2, "delta": "0.5", "treated": 1}
TIMES, TREATED = [0, 1, 2, 3, 0, 1, 2, 5], [0, 0, 0, 0, 1, 1, 1, 1]
X = np.column_stack([np.ones(8), TIMES])
DATA = {"y": [0, 1, 1, 0, 1, 1, 0, 1], "id": [1, 1, 2, 2, 3, 3, 3, 3], "treated": TREATED}


def models(link, family, **options):
    vector = mg.GLMM(
        "x'beta + delta*treated + z'b", link=link, family=family, random=mg.Normal("b", cov="G"), **options
    )
    scalar = mg.GLMM(
        "-0.4 + 0.3*t + delta*treated + b0 + b1*t",
        link=link,
        family=family,
        random=mg.Normal(["b0", "b1"], cov=G),
        **options,
    )
    return vector, scalar


def agree(vector, scalar, at=VECTORS, scalars=SCALARS):
    point = {name: value for name, value in at.items() if name in vector.names}
    want = float(scalar.reference({n: v for n, v in scalars.items() if n in scalar.names}, 14))
    assert float(vector.reference(point, 14)) == pytest.approx(want, rel=1e-12, abs=0)
    doubles = {name: np.array(value, dtype=float) for name, value in point.items()}
    assert vector.evaluate(doubles) == pytest.approx(want, rel=1e-11, abs=0)


def at_time(t):
    return {"x": [1, t], "z": [1, t]}


# quantity: its arguments for the model in vectors and for that in scalars
SAME = {
    **dict.fromkeys(["slope"], ("treated",)),
    **dict.fromkeys(["probability", "cumulative_probability"], (1,)),
    **dict.fromkeys(["mean_quantile", "share_below"], ("0.7",)),
    **dict.fromkeys(["approximate_mean", "approximation_error"], ("taylor",)),
}
CALLS = {
    **{name: (arguments, arguments) for name, arguments in SAME.items()},
    **dict.fromkeys(
        ["difference", "ratio", "odds_ratio", "log_odds_ratio", "covariance", "correlation"],
        ((at_time(3), {"treated": 0}), ({"t": 3}, {"treated": 0})),
    ),
    "conditional_mean": (({"b": ["0.1", "-0.2"]},), ({"b0": "0.1", "b1": "-0.2"},)),
}
ELSEWHERE = {"average", "variance_shares", "marginal_coefficients", "likelihood", "log_likelihood"}
ELSEWHERE |= {"posterior_mean", "posterior_mode"}


@pytest.mark.parametrize("name", [name for name in QUANTITIES if name not in ELSEWHERE])
def test_each_quantity(name):
    kinds = {"median_odds_ratio": [("logit", "bernoulli")], "median_rate_ratio": [("log", "poisson")]}
    has_counts = "odds" not in name and name != "latent_icc"
    for kind in kinds.get(name, [("probit", "bernoulli"), *[("log", "poisson")] * has_counts]):
        pairs = zip(models(*kind), CALLS.get(name, ((), ())), strict=True)
        agree(*(getattr(model, name)(*arguments) for model, arguments in pairs))


@pytest.mark.parametrize(
    "quantity",
    [
        lambda model: model.mean(),
        lambda model: model.icc(),
        lambda model: model.approximate_mean("zeger"),
        lambda model: model.mean().solve("treated", "0.4"),
        lambda model: model.mean().series("treated", 2),
        lambda model: mg.combine("log(a/b)", a=model.mean(), b=model.mean_at_zero()),
        lambda model: pickle.loads(pickle.dumps(model)).mean(),
        lambda model: pickle.loads(pickle.dumps(model.mean())).subs({"delta": 2}),
    ],
)
def test_open_integrals_and_what_is_built_on_them(quantity):
    agree(*map(quantity, models("logit", "bernoulli")))


def test_the_poisson_covariance():
    covariance = models("log", "poisson")[0].subs({"delta": 0})
    found = covariance.covariance({"x": "x_j", "z": "z_j"}, {"x": "x_k", "z": "z_k"})
    x, z, beta, g = np.array([[1, 2], [1, -1]]), np.array([[1, 2], [1, 0]]), [-0.4, 0.3], np.array(G, float)
    forms = z @ g @ z.T
    means = np.exp(x @ beta + np.diag(forms) / 2)
    at = {"x_j": x[0], "x_k": x[1], "z_j": z[0], "z_k": z[1], "beta": beta, "G": g}
    assert found.evaluate(at) == pytest.approx(means.prod() * math.expm1(forms[0, 1]), rel=1e-13)
    assert found.verify(at)
    # Every pair of rows at once.
    pairs = found.evaluate({**at, "x_j": x[:, None], "z_j": z[:, None], "x_k": x, "z_k": z})
    assert pairs == pytest.approx(np.outer(means, means) * np.expm1(forms), rel=1e-13)


def test_several_factors_with_a_mean_and_a_scalar_effect():
    laws = [mg.Normal("b", mean="m", cov="G"), mg.Normal("c", sd="s"), mg.Normal("a", var="0.2")]
    vector = mg.GLMM("x'beta + z'b + w'c + a", link="probit", family="bernoulli", random=laws)
    laws = [mg.Normal("b", mean="0.5", var="1.2"), mg.Normal("c", var="3.5"), laws[2]]
    scalar = mg.GLMM("0.2 + b + c + a", link="probit", family="bernoulli", random=laws)
    at = {**VECTORS, "m": ["0.1", "0.2"], "w": [1, 2, 3], "s": "0.5"}
    for quantity in ("icc", "latent_icc", "between_variance", "additive_share"):
        agree(*(getattr(model, quantity)("c") for model in (vector, scalar)), at)
    agree(*(model.variance_shares(crossed=True)["b"] for model in (vector, scalar)), at)
    agree(*(model.covariance(shared=["a", "b"]) for model in (vector, scalar)), at)
    agree(*(model.mean_quantile("0.9") for model in (vector, scalar)), at)
    agree(vector.conditional_mean("c"), scalar.conditional_mean("c"), {**at, "c": [1, 0, 0]}, {"c": 1})


def test_multivariate_t_effects_share_one_chi_square():
    vector = mg.GLMM(
        "x'beta + z'b", link="logit", family="bernoulli", random=mg.StudentT("b", df=5, scale="G")
    )
    want = integrate.quad(lambda u: special.expit(0.2 + u * 1.2**0.5) * stats.t.pdf(u, 5), -np.inf, np.inf)[0]
    at = {name: VECTORS[name] for name in vector.names}
    assert float(vector.mean().reference(at, 12)) == pytest.approx(want, rel=1e-8)
    scalar = mg.GLMM(
        "0.2 + b0 + 2*b1", link="logit", family="bernoulli", random=mg.StudentT(["b0", "b1"], df=5, scale=G)
    )
    agree(vector.latent_icc(), scalar.latent_icc())
    moment = mg.expect("(z'b)^2*(w'b)^2", mg.StudentT("b", df=10, scale=[[1, 0], [0, 1]]))
    assert moment.evaluate({"z": [1, 0], "w": [0, 1]}) == pytest.approx(100 / 48, rel=1e-13)


def test_vectors_in_the_zero_part_and_the_dispersion():
    vector = mg.GLMM(
        "x'beta + z'b",
        link="log",
        family=mg.families.NegativeBinomial(size="exp(x'gamma)"),
        zero="x'gamma",
        random=mg.Normal("b", cov="G"),
    )
    family = mg.families.NegativeBinomial(size="exp(-1)")
    scalar = mg.GLMM("0.2 + b", link="log", family=family, zero=-1, random=mg.Normal("b", var="1.2"))
    agree(vector.icc(), scalar.icc(), {**VECTORS, "gamma": [1, -1]})


@pytest.mark.parametrize("rows", [3, 8])
def test_averages_over_a_design_matrix(rows):
    vector, scalar = models("probit", "bernoulli")
    over, plain = {"x": X[:rows], "z": X[:rows].tolist()}, {"t": TIMES[:rows]}
    agree(vector.average(vector.mean(), over), scalar.average(scalar.mean(), plain))
    settings = {"treated": 1}, {"treated": 0}
    agree(vector.odds_ratio(*settings, over), scalar.odds_ratio(*settings, plain))
    by_name = {"x[1]": 1, "x[2]": TIMES[:rows], "z[1]": 1, "z[2]": TIMES[:rows]}
    agree(vector.difference(*settings, by_name), scalar.difference(*settings, plain))
    slopes = vector.average(vector.mean().diff("beta"), over)
    at = {name: VECTORS[name] for name in slopes.names}
    assert slopes.evaluate(at)[0] == pytest.approx(vector.average(vector.slope("delta"), over).evaluate(at))


def test_an_average_over_a_normal_vector_of_covariates():
    model = mg.GLMM("x'beta + b", link="probit", family="bernoulli", random=mg.Normal("b", var=1))
    found = model.average(model.mean(), mg.Normal("x", mean="m", cov="S"))
    value = found.evaluate({"m": [1, 2], "S": G, "beta": [1, 2]})
    assert value == pytest.approx(special.ndtr(5 / math.sqrt(3.2)), rel=1e-13)


def test_likelihoods_and_posteriors():
    vector, scalar = models("logit", "bernoulli")
    data, plain = {**DATA, "x": X, "z": X}, {**DATA, "t": TIMES}
    agree(vector.log_likelihood(data), scalar.log_likelihood(plain))
    data, plain = ({name: column[:2] for name, column in own.items()} for own in (data, plain))
    agree(vector.posterior_mean("b[2]", data), scalar.posterior_mean("b1", plain))
    vector, scalar = models("identity", mg.families.Gaussian(sd=1))
    agree(vector.likelihood(data), scalar.likelihood(plain))
    agree(vector.posterior_mode("b[1]", data), scalar.posterior_mode("b0", plain))
    agree(vector.log_likelihood(data, nodes=1), scalar.log_likelihood(plain))


def test_marginal_coefficients():
    vector, scalar = models("logit", "bernoulli")
    found = vector.marginal_coefficients({"x": X, "z": X, "treated": TREATED})
    plain = scalar.marginal_coefficients({"t": TIMES, "treated": TREATED})
    assert list(found) == ["intercept", "treated", "x[2]"]
    agree(found["x[2]"], plain["t"])
    probit = mg.GLMM("x'beta + b", link="probit", family="bernoulli", random=mg.Normal("b", var=3))
    assert probit.marginal_coefficients("x")["x"].evaluate({"beta": [1, 4]}) == pytest.approx([0.5, 2])
    with pytest.raises(mg.ModelError, match="give its rows"):
        vector.marginal_coefficients(["x", "z"])


def test_simulation():
    model, size = models("identity", mg.families.Gaussian(sd=1))[0], 40_000
    rows = np.tile([[1.0, 0], [1, 2]], (size // 2, 1))
    y = model.simulate(size, {**VECTORS, "x": rows, "z": rows}, seed=1).reshape(-1, 2)
    assert y.mean(0) == pytest.approx([0.1, 0.7], abs=0.04)
    assert y.var(0) == pytest.approx([1.36, 2.2], rel=0.04)
    assert model.simulate(size, {**VECTORS, "b": [3, 1]}, seed=1).mean() == pytest.approx(5.7, abs=0.04)
    model = mg.GLMM("z'b", link="identity", family=model.family, random=mg.Normal("b", sd=2))
    assert model.simulate(size, {"z": [1, 1, 1]}, seed=1).var() == pytest.approx(13, rel=0.04)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda m: m.subs({"x": [1, 2, 3], "beta": [1, 2]}), "beta has 2 and x has 3"),
        (lambda m: m.subs({"x": [1, 2, 3]}).subs({"beta": [1, 2]}), "beta has 2"),
        (lambda m: m.subs({"G": [[1, 2], [2, 1]]}), "G must be positive semidefinite"),
        (lambda m: m.subs({"G": [[1, 0], [0.5, 1]]}), "G is not symmetric"),
        (lambda m: m.subs({"x": 3}), "x is a vector"),
        (lambda m: m.subs({"x": "treated"}), "treated is a number"),
        (lambda m: m.subs({"delta": [1, 2]}), "expected a number"),
        (lambda m: m.subs({"delta": "x"}), "x is used both as a vector and as a number"),
        (lambda m: m.conditional_mean({"b": [1, 2, 3]}).subs(VECTORS), "has 2"),
        (lambda m: m.average(m.mean(), {"x": [1, 2]}), "x is not one column"),
        (lambda m: m.average(m.mean(), {"x": X}).subs({"beta": [1]}), "beta has 1"),
        (lambda m: m.likelihood({**DATA, "x[1]": 1, "x[3]": 1}), r"no column x\[2\]"),
        (lambda m: m.posterior_mean("b", {**DATA, "z": X}), r"such as b\[1\]"),
        (lambda m: m.simulate(3, {**VECTORS, "z": [1, 2, 3]}), "z has 3"),
        (lambda m: m.covariance({"G": "H"}, {}), "G is a parameter"),
    ],
)
def test_what_does_not_fit_is_named(call, words):
    with pytest.raises(mg.ModelError, match=words):
        call(models("probit", "bernoulli")[0])
