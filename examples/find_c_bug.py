"""Find the bug in a C implementation of the logit-normal mean. Needs gcc."""

import ctypes
import subprocess
import tempfile
from pathlib import Path

import marginalize as mg

SOURCE = """
#include <math.h>
/* E expit(mu + sigma Z), by the trapezoid rule; far in the left tail, expit is exp. */
double logit_mean(double mu, double sigma) {
    if (mu + 2 * sigma * sigma < -36) return exp(mu + sigma / 2);
    double h = 0.4 / fmax(1, sigma), sum = 0;
    for (int k = -14 / h; k <= 14 / h; k++) sum += exp(-k * h * k * h / 2) / (1 + exp(-mu - sigma * k * h));
    return sum * h / sqrt(2 * M_PI);
}
"""

with tempfile.TemporaryDirectory() as folder:
    library = Path(folder, "mean.so")
    subprocess.run(
        ["gcc", "-shared", "-fPIC", "-o", library, "-xc", "-", "-lm"], input=SOURCE.encode(), check=True
    )
    logit_mean = ctypes.CFUNCTYPE(*[ctypes.c_double] * 3)(("logit_mean", ctypes.CDLL(library)))

mean = mg.expect("expit(mu + b)", mg.Normal("b", sd="sigma"))
print(mg.check(lambda mu, sigma: logit_mean(mu, sigma), mean, {"mu": (-40, 40), "sigma": (0, 4)}))
# The failures all have mu < -36, which points at the shortcut for the tail: sigma / 2 should be sigma^2 / 2.
