"""Conditioning, solving and series."""

import numpy as np
from measure import row, table, timed
from sympy.core.cache import clear_cache

import marginalize as mg

_LAW = mg.Normal("b", var="v")


def _model():
    return mg.GLMM("eta + b", link="logit", family="bernoulli", random=_LAW)


def deriving():
    table("Composing derivations of a logit model:", "operation", "time")
    mean, icc = _model().mean(), _model().icc()
    for name, operation in {
        "a truncated mean": lambda: mg.expect("b", _LAW, given="b > c"),
        "the intercept of a stated mean": lambda: mean.solve("eta", "p"),
        "the variance of a stated ICC": lambda: icc.solve("v", "rho", between=(0, 20)),
        "the mean's series, order 2": lambda: mean.series("v", 2),
        "the mean's series, order 20": lambda: mean.series("v", 20),
        "the ICC's series, order 2": lambda: icc.series("v", 2),
        "the ICC's series, order 8": lambda: icc.series("v", 8),
    }.items():
        clear_cache()
        row(name, timed(operation, limit=60)[1])


def evaluating():
    table("`evaluate`, from a new derivation:", "quantity", "1 point", "200,000 points")
    for name, (make, point) in {
        "a truncated mean": (lambda: mg.expect("b", _LAW, given="b > c"), lambda u: {"c": 80 * u, "v": 4}),
        "the intercept of a stated mean": (
            lambda: _model().mean().solve("eta", "p"),
            lambda u: {"p": u, "v": 4},
        ),
        "the variance of a stated ICC": (
            lambda: _model().icc().solve("v", "rho", between=(0, 20)),
            lambda u: {"rho": u / 2, "eta": -2},
        ),
    }.items():
        points = (point(np.linspace(0.01, 0.99, size)) for size in (1, 200_000))
        row(name, *(timed(make().evaluate, own, limit=60)[1] for own in points))
    table("The variance of one ICC, where each intercept is an equation of its own:", "intercepts", "time")
    for size in 10, 1000:
        variance = _model().icc().solve("v", "0.05", between=(0, 20))
        row(size, timed(variance.evaluate, {"eta": np.linspace(-3, 0, size)}, limit=60)[1])


def run():
    deriving()
    evaluating()
