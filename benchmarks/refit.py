"""The toenail fit beside lme4's `glmer` with nAGQ = 25, in processor time. Needs Rscript and lme4.

Both sides have the data in memory, start from their own default values and give a covariance; each time is
the median of five fits after a first. Exits 1 unless ours is at least twice as fast.
"""

import statistics
import subprocess
import sys
import time
from pathlib import Path

import pandas

import marginalize as mg

PATH = Path(__file__).parents[1] / "tests" / "data" / "toenail.csv"
GLMER = """
suppressMessages(library(lme4))
data <- read.csv(commandArgs(TRUE)[1])
data$y <- data$outcome == "moderate or severe"
once <- function() glmer(y ~ treatment * time + (1 | patientID), data, binomial, nAGQ = 25)
fit <- once()
times <- replicate(5, sum(system.time(once())[1:2]))
cat(format(c(median(times), logLik(fit), getME(fit, "theta")), digits = 12))
"""

data = pandas.read_csv(PATH)
model = mg.GLMM(
    "a + c*time + `treatment[terbinafine]`*(d + e*time) + b",
    link="logit",
    family="bernoulli",
    random=mg.Normal("b", sd="sd"),
)
columns = {"response": "outcome[moderate or severe]", "group": "patientID"}
times = []
for _ in range(6):
    began = time.process_time()
    fit = mg.fit_model(model, data, **columns)
    times.append(time.process_time() - began)
ours = statistics.median(times[1:])
began = time.process_time()
fit.bootstrap(data, **columns, draws=20, jobs=1)
replicate = (time.process_time() - began) / 20
theirs, loglik, sd = map(float, subprocess.check_output(["Rscript", "-e", GLMER, PATH], text=True).split())

print(f"glmer, nAGQ = 25  {theirs:6.3f} s  log-likelihood {loglik:.5f}  sd {sd:.4f}")
print(f"fit_model         {ours:6.3f} s  log-likelihood {fit.loglik:.5f}  sd {fit.estimates['sd']:.4f}")
print(f"  the first fit, which differentiates the model: {times[0]:.3f} s")
print(f"  one bootstrap replicate, simulated and refitted: {replicate:.3f} s")
print(f"{theirs / ours:.1f} times as fast as glmer")
sys.exit(theirs < 2 * ours)
