"""Each link, law and quantity."""

from functools import partial

import numpy as np
import peers
from inputs import model, points, rng
from measure import (
    Over,
    growing,
    promised,
    ratio_text,
    references,
    relative_error,
    row,
    table,
    timed,
    typical,
)

import marginalize as mg

_DIGITS, _SIZES = (15, 30, 300), (1000, 10_000)
_LIMIT = 3
_CHECKED = 3
_POSITIVE = mg.Gamma("b", shape=2, scale="s")
_PAIR = mg.Normal(["b", "c"], cov=[[1.3, 0.2], [0.2, 0.4]])
LAWS = {
    "StudentT": {"df": 4, "scale": "s"},
    "Laplace": {"scale": "s"},
    "Logistic": {"scale": "s"},
    "Cauchy": {"scale": "s"},
    "SkewNormal": {"scale": "s", "shape": 3},
    "Uniform": {"low": "-s", "high": "s"},
    "Bridge": {"phi": "1/(1 + s)"},
    "Gamma": {"shape": 2.5, "scale": "s"},
    "LogGamma": {"shape": 2.5, "scale": "s"},
    "InverseGaussian": {"mean": 1, "shape": "s"},
    "Beta": {"a": 2, "b": "s"},
    "LogPositiveStable": {"alpha": 0.7},
    "NormalMixture": {"weights": [0.7, 0.3], "means": [-0.6, 1.4], "sds": ["s", 0.5]},
    "Discrete": {"points": ["-s", 0, "2*s"], "probs": [0.4, 0.4, 0.2]},
    "Density": {"pdf": "3*(1 - b^2)/4", "support": (-1, 1)},
}
QUANTITIES = [
    *[(name,) for name in ("mean", "mean_at_zero", "gap", "link_mean", "variance", "icc", "latent_icc")],
    ("additive_share",),
    ("median_odds_ratio",),
    ("conditional_mean", {"b": 1}),
    ("slope", "x"),
    ("difference", {}, {"x": 0}),
    ("ratio", {}, {"x": 0}),
    ("log_odds_ratio", {}, {"x": 0}),
    ("icc", "b"),
    ("correlation", {}, {"x": 0}),
    ("probability", 0),
    ("mean_quantile", 0.9),
    ("share_below", 0.3),
    ("approximation_error", "zeger"),
]


def heading(caption, kind):
    digits = [f"{count} digits" for count in _DIGITS]
    table(
        caption,
        kind,
        "derive",
        *digits,
        "first 1,000 points",
        "1,000 points",
        "first 10,000 points",
        "10,000 points",
        "peer",
        "ratio",
        "a scalar",
        "error",
    )


def line(name, derive, *arguments):
    quantity, deriving = timed(derive, *arguments)

    def precisely(digits):
        try:
            return typical(
                partial(quantity.reference, digits=digits), partial(points, quantity), limit=_LIMIT / 3
            )
        except mg.AccuracyError:
            return "refused"

    def quickly(size):
        return typical(quantity.evaluate, partial(points, quantity, size), limit=_LIMIT)

    at = points(quantity, _SIZES[0])
    values, first = timed(quantity.evaluate, at, limit=_LIMIT)
    if isinstance(first, Over):
        at = points(quantity, _CHECKED)
        values = quantity.evaluate(at)
    second = timed(quantity.evaluate, points(quantity, _SIZES[1]), limit=4 * _LIMIT)[1]
    large = None if isinstance(second, Over) else quickly(_SIZES[1])
    small = None if isinstance(first, Over) else quickly(_SIZES[0])
    is_nested = any(
        len(node.effects) > 1 or node.has(mg.LogPositiveStable)
        for node in quantity.expr.atoms(mg.Expectation)
    )
    size = _SIZES[1] // (50 if is_nested else 1)  # the peer holds all its nodes at once
    peer = typical(peers.gauss_rule(quantity.expr), partial(points, quantity, size)) * _SIZES[1] / size
    ratio = large and ratio_text(peer, large) + (" (formula)" if quantity.is_closed_form else "")
    error = promised(relative_error(values[:_CHECKED], references(quantity, at, _CHECKED)), 1e-13)
    row(
        name,
        deriving,
        *growing(precisely, _DIGITS),
        first,
        small,
        second,
        large,
        peer,
        ratio,
        quickly(None),
        error,
    )


def links():
    heading(
        "The peer is the same result in plain NumPy on 10,000 points, with a 100-node Gauss rule for each\n"
        "effect and no check. Where it is a formula the ratio shows what the error bounds cost.\n\n"
        "The mean under each link, with a normal effect (a gamma effect where η must be positive):",
        "link",
    )
    model("identity", "gaussian").mean().subs({"sd": 1}).evaluate({"m": 0, "s": 1})  # loads the package
    for link in "identity", "log", "sqrt", "probit", "logit", "cloglog", "loglog", "cauchit", "softplus":
        line(link, model(link, mg.families.Gaussian(1)).mean)
    for link in "inverse", "1/mu^2", "power(3)":
        line(
            f"`{link}`", mg.GLMM("exp(m) + b", link=link, family=mg.families.Gamma(2), random=_POSITIVE).mean
        )


def laws():
    heading("The logit mean under each other law:", "law")
    for name, parameters in LAWS.items():
        line(name, model("logit", law=getattr(mg, name)("b", **parameters)).mean)


def quantities():
    heading(
        "Each quantity of the logit model `-0.7 + 0.45*x + b + c*x`, with correlated b and c, along x:",
        "quantity",
    )
    slopes = mg.GLMM("-0.7 + 0.45*x + b + c*x", link="logit", family="bernoulli", random=_PAIR)
    for name, *arguments in QUANTITIES:
        line(f"`{name}({', '.join(map(str, arguments))})`", getattr(slopes, name), *arguments)


def families():
    heading("Other responses, with `k` a third input:", "quantity")
    truncated = mg.families.TruncatedPoisson()
    for name, derive in {
        "probit ICC": model("probit").icc,
        "cloglog ICC": model("cloglog").icc,
        "Poisson ICC": model("log", "poisson").icc,
        "Poisson, P(Y = 3)": partial(model("log", "poisson").probability, 3),
        "ordinal logit, P(Y = 1)": partial(model("logit", mg.families.Ordinal([-1, 0.5])).probability, 1),
        "truncated Poisson variance": model("log", truncated).variance,
        "truncated negative binomial mean, size k": model(
            "log", mg.families.TruncatedNegativeBinomial("k")
        ).mean,
        "hurdle mean, correlated effects": model("log", truncated, _PAIR, zero="k - 2 + c").mean,
    }.items():
        line(name, derive)


def data():
    logit = mg.GLMM("-0.7 + 0.45*x + b", link="logit", family="bernoulli", random=mg.Normal("b", sd=1.5))

    def rows(size):
        cluster = np.arange(size) // 5
        at = {"x": rng.normal(size=size), "b": rng.normal(0, 1.5, size)[cluster]}
        return {"id": cluster, "x": at["x"], "y": logit.simulate(size, at, seed=rng)}

    sizes = 100, 1000, 10_000
    table("Quantities of a data set, derived and evaluated:", "quantity", *(f"{n:,} rows" for n in sizes))
    for name, job in {
        "`average` of the mean": lambda data: logit.average(logit.mean(), data).evaluate(),
        "the same to 30 digits": lambda data: logit.average(logit.mean(), data).reference(),
        "`marginal_coefficients`": lambda data: logit.marginal_coefficients(data)["x"].evaluate(),
        "`log_likelihood`, clusters of 5": lambda data: logit.log_likelihood(data).evaluate(),
        "the same to 20 digits": lambda data: logit.log_likelihood(data).reference(digits=20),
    }.items():
        row(name, *growing(lambda size, job=job: typical(job, partial(rows, size)), sizes))


def likelihoods():
    logit = mg.GLMM("a + 0.45*x + b", link="logit", family="bernoulli", random=mg.Normal("b", sd=1.5))
    table("A log-likelihood with clusters of 5, at a new intercept:", "rows", "ours", "peer", "ratio")
    for clusters in 200, 2000, 20_000:
        x, y = rng.normal(size=(clusters, 5)), rng.integers(0, 2, (clusters, 5))
        total = logit.log_likelihood({"id": np.arange(clusters).repeat(5), "x": x.ravel(), "y": y.ravel()})
        mine = typical(total.evaluate, lambda: {"a": rng.uniform(-1, 1)}, least=5)
        theirs = typical(partial(peers.log_likelihood, x, y), partial(rng.uniform, -1, 1), least=5)
        row(f"{5 * clusters:,}", mine, theirs, ratio_text(theirs, mine))


def run():
    links()
    laws()
    quantities()
    families()
    data()
    likelihoods()
