"""Processor time and memory of `evaluate`, through the public call: python benchmarks/fast.py"""

import time
import tracemalloc
from functools import partial

import numpy as np

import marginalize as mg

rng = np.random.default_rng(0)
normal = mg.Normal("b", sd="s")


def model(link, family="bernoulli", law=normal, **options):
    return mg.GLMM("m + b", link=link, family=family, random=law, **options)


def seconds(call, repeats=1):
    start = time.process_time()
    for _ in range(repeats):
        call()
    return (time.process_time() - start) / repeats


def points(quantity, size):
    at = {"m": rng.uniform(-5, 5, size), "s": rng.uniform(0.2, 3, size), "k": rng.uniform(0.5, 5, size)}
    return {name: column for name, column in at.items() if name in quantity.names}


pair = mg.Normal(["b", "c"], cov=[["s^2", "s/2"], ["s/2", 1]])
jobs = {
    "probit mean": (model("probit").mean(), 500_000),
    "probit ICC": (model("probit").icc(), 50_000),
    "logit mean": (model("logit").mean(), 500_000),
    "logit ICC": (model("logit").icc(), 50_000),
    "logit mean, derivative in sd": (model("logit").mean().diff("s"), 50_000),
    "cloglog mean": (model("cloglog").mean(), 500_000),
    "logit mean, Student t": (model("logit", law=mg.StudentT("b", df=4, scale="s")).mean(), 500_000),
    "truncated negative binomial": (model("log", mg.families.TruncatedNegativeBinomial("k")).mean(), 20_000),
    "hurdle, correlated effects": (
        model("log", mg.families.TruncatedPoisson(), pair, zero="k + c").mean(),
        2_000,
    ),
}
print(f"{'':<32}{'points':>8}{'first, s':>10}{'ns a point':>12}{'scalar, us':>12}")
for name, (quantity, size) in jobs.items():
    first, again = (seconds(partial(quantity.evaluate, points(quantity, size))) for _ in range(2))
    scalar = partial(
        quantity.evaluate, {name: float(column[0]) for name, column in points(quantity, 1).items()}
    )
    scalar()
    print(
        f"{name:<32}{size:8}{first:10.2f}{again / size * 1e9:12.0f}{seconds(scalar, 50) * 1e6:12.0f}",
        flush=True,
    )

at = points(logit := jobs["logit mean"][0], 10_000_000)
tracemalloc.start()
values = logit.evaluate(at)
workspace = tracemalloc.get_traced_memory()[1] - values.nbytes
print(f"ten million logit means: {workspace / 1e6:.0f} MB of workspace")
