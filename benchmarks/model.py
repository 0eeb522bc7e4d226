"""CPU seconds for each quantity of a logistic model with a random slope: deriving, one reference, a curve."""

import time

import numpy as np

import marginalize as mg

POINTS, DIGITS = 1000, 20


def timed(job, *arguments):
    start = time.process_time()
    return job(*arguments), time.process_time() - start


def report(name, make, point, curve):
    quantity, deriving = timed(make)
    _, precisely = timed(quantity.reference, point, DIGITS)
    _, quickly = timed(quantity.evaluate, curve)
    print(f"{name:32}{deriving:8.3f}{precisely:11.3f}{quickly:10.3f}", flush=True)


def main():
    law = mg.Normal(["b0", "b1"], cov=[[1.3, 0.2], [0.2, 0.4]])
    model = mg.GLMM("-0.7 + 0.45*x + b0 + b1*x", link="logit", family="bernoulli", random=law)
    print(f"{f'{DIGITS} digits, {POINTS:,} points':32}{'derive':>8}{'reference':>11}{'evaluate':>10}")
    for name, *arguments in [
        *[
            (name,)
            for name in ("mean", "gap", "link_mean", "variance", "icc", "latent_icc", "additive_share")
        ],
        ("slope", "x"),
        ("conditional_mean", {"b0": 1}),
        ("icc", "b0"),
        ("correlation", {}, {"x": 0}),
        ("log_odds_ratio", {}, {"x": 0}),
        ("mean_quantile", 0.9),
        ("approximation_error", "zeger"),
    ]:
        label = f"{name}({', '.join(map(str, arguments))})"
        curve = {"x": np.linspace(-2, 3, POINTS)}
        report(label, lambda n=name, a=arguments: getattr(model, n)(*a), {"x": 0.8}, curve)

    rng = np.random.default_rng(0)
    for size in (100, 1000, 10_000):
        rows = {"x": rng.normal(size=size)}
        report(f"average over {size:,} rows", lambda r=rows: model.average(model.mean(), r), {}, {})
    intercept = mg.GLMM("-0.7 + 0.45*x + b", link="logit", family="bernoulli", random=mg.Normal("b", sd=1.5))
    for clusters in (30, 300):
        labels = np.repeat(np.arange(clusters), 6)
        at = {"x": rng.normal(size=len(labels)), "b": rng.normal(0, 1.5, clusters)[labels]}
        data = {"id": labels, "x": at["x"], "y": intercept.simulate(len(labels), at, seed=rng)}
        report(f"log-likelihood of {clusters} clusters", lambda d=data: intercept.log_likelihood(d), {}, {})


if __name__ == "__main__":
    main()
