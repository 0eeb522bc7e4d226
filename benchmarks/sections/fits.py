"""Fitted models."""

import os
import statistics
import subprocess
from functools import partial

import numpy as np
import pandas
from inputs import rng
from measure import ROOT, ratio_text, row, table, timed, typical

import marginalize as mg

_TOENAIL = ROOT / "tests" / "data" / "toenail.csv"
_GLMER = """
suppressMessages(library(lme4))
data <- read.csv(commandArgs(TRUE)[1])
data$y <- data$outcome == "moderate or severe"
once <- function() glmer(y ~ treatment * time + (1 | patientID), data, binomial, nAGQ = 25)
fit <- once()
times <- replicate(5, system.time(once())[["elapsed"]])
cat(format(c(median(times), logLik(fit), getME(fit, "theta")), digits = 12))
"""


def wide_fit(size, link, family, zero=None):
    """A model with `size` covariates and a correlated random slope."""
    predictor = " + ".join(f"beta{j}*x{j}" for j in range(size)) + " + beta + b0 + b1*x0"
    laws = [mg.Normal(["b0", "b1"], cov=[["p^2", "p*q"], ["p*q", "q^2 + r^2"]])]
    laws += [mg.Normal("c", var="t^2")] if zero else []
    model = mg.GLMM(predictor, link=link, family=family, random=laws, zero=zero)
    names = sorted(name for name in model.names if not name.startswith("x"))
    estimates = {n: rng.normal(0, 0.2) if n.startswith("beta") else rng.uniform(0.5, 1.2) for n in names}
    return mg.Fit(model, estimates, 0.005 * np.eye(len(names)))


def rows_for(fit, count):
    return {
        name: rng.choice(fit.levels[name], count) if name in fit.levels else rng.uniform(0, 2, count)
        for name in fit.covariates
    }


def column(fit):
    """The seconds of each job, by name."""
    name, simulation = fit.covariates[0], {"method": "simulation"}
    times = {"first table, 200 rows": timed(fit.predict, rows_for(fit, 200))[1]}
    for label, count, job in [
        *[(f"delta method, {count:,} rows", count, fit.predict) for count in (200, 10_000, 100_000)],
        ("sup-t band, 200 rows", 200, partial(fit.predict, band="simultaneous")),
        *[
            (f"{n:,} draws, 200 rows", 200, partial(fit.predict, draws=n, **simulation))
            for n in (400, 4000, 40_000)
        ],
        ("slope, 200 rows", 200, partial(fit.predict_slope, name)),
        ("ICC, 200 rows", 200, fit.predict_icc),
        ("ICC, 4,000 draws, 200 rows", 200, partial(fit.predict_icc, **simulation)),
        (
            "contrast over 100,000 rows",
            100_000,
            lambda rows: fit.predict_contrast({name: 1}, {name: 0}, over=rows),
        ),
    ]:
        times[label] = typical(job, partial(rows_for, fit, count))
    return times


def tables():
    fits = {
        "toenail": mg.read_fit(ROOT / "examples" / "toenail-fit.json"),
        "logit, 60 covariates": wide_fit(60, "logit", "bernoulli"),
        "cloglog, 6": wide_fit(6, "cloglog", "bernoulli"),
        "negative binomial hurdle, 6": wide_fit(
            6, "log", mg.families.TruncatedNegativeBinomial("k"), "g + h*x1 + c"
        ),
    }
    columns = [column(fit) for fit in fits.values()]
    table("Tables with intervals. All fits but the toenail one have a correlated random slope:", "", *fits)
    for label in columns[0]:
        row(label, *(times[label] for times in columns))


def refit():
    """Both sides have the data in memory, start from their own default values and give a covariance."""
    data = pandas.read_csv(_TOENAIL)
    predictor = "a + c*time + `treatment[terbinafine]`*(d + e*time) + b"
    model = mg.GLMM(predictor, link="logit", family="bernoulli", random=mg.Normal("b", sd="sd"))
    columns = {"response": "outcome[moderate or severe]", "group": "patientID"}
    (fit, first), *later = (timed(mg.fit_model, model, data, **columns) for _ in range(6))
    ours = statistics.median(seconds for _, seconds in later)
    replicate = timed(fit.bootstrap, data, **columns, draws=20, jobs=1, progress=False)[1] / 20
    theirs, loglik, sd = map(
        float,
        subprocess.check_output(
            [os.environ.get("RSCRIPT", "Rscript"), "-e", _GLMER, _TOENAIL], text=True
        ).split(),
    )

    table("The toenail fit:", "", "time", "log-likelihood", "sd", "ratio")
    row("`fit_model`", ours, f"{fit.loglik:.5f}", f"{fit.estimates['sd']:.4f}", None)
    row("`glmer`, `nAGQ = 25`", theirs, f"{loglik:.5f}", f"{sd:.4f}", ratio_text(theirs, ours))
    row("the first fit, which differentiates the model", first, None, None, None)
    row("one bootstrap replicate", replicate, None, None, None)


def run():
    tables()
    refit()
