"""How often 95% intervals and sup-t bands cover the true population-averaged curves.

Each data set is a trial of 150 patients in two arms, with a binary outcome at 6 visits and a random
intercept. It is simulated here with NumPy alone, and fitted by `fit_model`. The true curves come from SciPy's
`quad`. Exits 1 unless every coverage is between 93% and 97%.
"""

import argparse
import sys
from functools import partial

import numpy as np
from scipy.integrate import quad
from scipy.special import expit

import marginalize as mg
from marginalize import parallel

PATIENTS, VISITS, SD = 150, np.array([0.0, 1, 2, 3, 6, 9]), 2.0
MODEL = mg.GLMM(
    "a + c*time + (d + e*time)*arm + b", link="logit", family="bernoulli", random=mg.Normal("b", sd="sd")
)
ROWS = {"time": np.tile(np.arange(10.0), 2), "arm": np.repeat([0, 1], 10)}
COLUMNS = {"response": "y", "group": "patient"}


def fixed_part(rows):
    return -0.5 - 0.2 * rows["time"] + (0.2 - 0.15 * rows["time"]) * rows["arm"]


def true_mean(eta):
    return quad(lambda z: expit(eta + SD * z) * np.exp(-z * z / 2), -12, 12)[0] / np.sqrt(2 * np.pi)


def covered(truth, refits, seed):
    """For each method and kind of band, which rows' intervals hold the truth; None if the fit fails."""
    rng = np.random.default_rng(seed)
    patient = np.repeat(np.arange(PATIENTS), len(VISITS))
    data = {"patient": patient, "arm": patient % 2, "time": np.tile(VISITS, PATIENTS)}
    data["y"] = rng.random(len(patient)) < expit(fixed_part(data) + rng.normal(0, SD, PATIENTS)[patient])
    try:
        fit = mg.fit_model(MODEL, data, **COLUMNS)
    except mg.AccuracyError:
        return None
    fits = {"delta": fit, "simulation": fit}
    if refits:
        fits["draws"] = fit.bootstrap(data, **COLUMNS, draws=refits, seed=seed, jobs=1, progress=False)
    found = {}
    for method, own in fits.items():
        for band in ("pointwise", "simultaneous"):
            table = own.predict(ROWS, method=method, band=band, seed=seed)
            found[method, band] = ((table["lower"] <= truth) & (truth <= table["upper"])).to_numpy()
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--datasets", type=int, default=1000)
    parser.add_argument("--refits", type=int, default=0, help="also bootstrap each data set, this many times")
    parser.add_argument("--jobs", type=int)
    args = parser.parse_args()
    truth = np.array([true_mean(eta) for eta in fixed_part(ROWS)])
    results = parallel.run(partial(covered, truth, args.refits), range(args.datasets), jobs=args.jobs)
    fitted = [result for result in results if result]
    error = np.sqrt(0.95 * 0.05 / len(fitted))
    print(
        f"{args.datasets} data sets, {len(results) - len(fitted)} failed fits; simulation error {error:.1%}"
    )
    rates = []
    for method, band in fitted[0]:
        hits = np.array([result[method, band] for result in fitted])
        by_row = hits.mean(axis=0)
        if band == "pointwise":
            rates.append(by_row.mean())
            detail = f"on average; {by_row.min():.1%} to {by_row.max():.1%} by row"
        else:
            rates.append(hits.all(axis=1).mean())
            detail = f"of all {len(truth)} rows at once"
        print(f"{method:11}{band:13}{rates[-1]:6.1%} {detail}")
    return int(not all(0.93 <= rate <= 0.97 for rate in rates))


if __name__ == "__main__":
    sys.exit(main())
