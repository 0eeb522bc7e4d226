"""Processor time of a fit's tables, through the public calls: python benchmarks/fitted.py"""

import time
from functools import partial
from pathlib import Path

import numpy as np

import marginalize as mg

rng = np.random.default_rng(0)


def wide_fit(size, link, family, zero=None):
    """A model with `size` covariates and a correlated random slope."""
    predictor = " + ".join(f"beta{j}*x{j}" for j in range(size)) + " + beta + b0 + b1*x0"
    laws = [mg.Normal(["b0", "b1"], cov=[["p^2", "p*q"], ["p*q", "q^2 + r^2"]])]
    laws += [mg.Normal("c", var="t^2")] if zero else []
    model = mg.GLMM(predictor, link=link, family=family, random=laws, zero=zero)
    names = sorted(name for name in model.names if not name.startswith("x"))
    estimates = {
        name: rng.normal(0, 0.2) if name.startswith("beta") else rng.uniform(0.5, 1.2) for name in names
    }
    return mg.Fit(model, estimates, 0.005 * np.eye(len(names)))


def rows_for(fit, count):
    return {
        name: rng.choice(fit.levels[name], count) if name in fit.levels else rng.uniform(0, 2, count)
        for name in fit.covariates
    }


def report(label, call):
    seconds = []
    for _ in range(2):
        start = time.process_time()
        call()
        seconds.append(time.process_time() - start)
    print(f"  {label:<46}{seconds[0]:8.3f}{seconds[1]:8.3f}", flush=True)


fits = {
    "toenail": mg.read_fit(Path(__file__).parents[1] / "examples" / "toenail-fit.json"),
    "logit, 60 covariates": wide_fit(60, "logit", "bernoulli"),
    "cloglog, 6 covariates": wide_fit(6, "cloglog", "bernoulli"),
    "hurdle, 6 covariates": wide_fit(6, "log", mg.families.TruncatedNegativeBinomial("k"), "g + h*x1 + c"),
}
for title, fit in fits.items():
    print(f"{title:<48}{'first':>8}{'again':>8}")
    rows, many, name = rows_for(fit, 200), rows_for(fit, 100_000), fit.covariates[0]
    report("200 rows, delta method", partial(fit.predict, rows))
    report("200 rows, sup-t band", partial(fit.predict, rows, band="simultaneous"))
    report("200 rows, 4,000 draws", partial(fit.predict, rows, method="simulation"))
    report("200 rows, slope", partial(fit.predict_slope, name, rows))
    report("200 rows, ICC", partial(fit.predict_icc, rows))
    if fit.model.zero is None:  # the hurdle's takes too long to repeat
        report("200 rows, ICC, 4,000 draws", partial(fit.predict_icc, rows, method="simulation"))
    report("100,000 rows, delta method", partial(fit.predict, many))
    report(
        "contrast averaged over 100,000 rows", partial(fit.predict_contrast, {name: 1}, {name: 0}, over=many)
    )
