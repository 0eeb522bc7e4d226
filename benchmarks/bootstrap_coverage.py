"""How often 95% bootstrap intervals, and simultaneous intervals for all pairs of arms, cover the truth.

Each data set has 60 clinics in four arms, with counts at 4 visits and a random intercept. It is simulated
here with NumPy alone, and fitted by `fit_model`. The true means are exp(eta + sd^2/2). Exits 1 unless every
coverage is within three simulation errors of 95%.
"""

import argparse
import sys
from functools import partial

import numpy as np

import marginalize as mg
from marginalize import parallel

CLINICS, VISITS, SD, ETA = 60, 4, 0.5, np.array([1.0, 1.2, 0.7, 1.0])
ARMS = {"arm": np.array(list("abcd"))}
MODEL = mg.GLMM(
    " + ".join(f"{arm}*`arm[{arm}]`" for arm in "abcd") + " + u",
    link="log",
    family="poisson",
    random=mg.Normal("u", sd="sd"),
)
COLUMNS = {"response": "y", "group": "clinic"}
MEANS = np.exp(ETA + SD**2 / 2)
EARLIER, LATER = np.triu_indices(4, 1)


def holds(table, truth):
    return ((table["lower"] <= truth) & (truth <= table["upper"])).to_numpy()


def covered(refits, seed):
    """For each method, the share of the means that are covered, and whether all six differences are."""
    rng = np.random.default_rng(seed)
    clinic = np.repeat(np.arange(CLINICS), VISITS)
    y = rng.poisson(np.exp(ETA[clinic % 4] + rng.normal(0, SD, CLINICS)[clinic]))
    data = {"clinic": clinic, "arm": ARMS["arm"][clinic % 4], "y": y}
    fit = mg.fit_model(MODEL, data, **COLUMNS)
    boot = fit.bootstrap(data, **COLUMNS, draws=refits, seed=seed, jobs=1, progress=False)
    found = {}
    for method, own in (("delta", fit), ("simulation", fit), ("draws", boot)):
        means = own.predict(ARMS, method=method, seed=seed)
        pairs = own.predict(ARMS, contrasts="pairwise", band="simultaneous", method=method, seed=seed)
        found[method] = holds(means, MEANS).mean(), holds(pairs, MEANS[LATER] - MEANS[EARLIER]).all()
    return found, boot.failed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--datasets", type=int, default=300)
    parser.add_argument("--refits", type=int, default=40)
    parser.add_argument("--jobs", type=int)
    args = parser.parse_args()
    results, failed = zip(
        *parallel.run(partial(covered, args.refits), range(args.datasets), jobs=args.jobs), strict=True
    )
    error = np.sqrt(0.95 * 0.05 / args.datasets)
    print(
        f"{args.datasets} data sets, {args.refits} refits each, {sum(failed)} failed; "
        f"simulation error {error:.1%}"
    )
    rates = {method: np.mean([result[method] for result in results], axis=0) for method in results[0]}
    for method, (means, pairs) in rates.items():
        print(f"{method:11}{means:6.1%} of the means, pointwise; {pairs:6.1%} of all pairs at once")
    return int(any(abs(own - 0.95).max() > 3 * error for own in rates.values()))


if __name__ == "__main__":
    sys.exit(main())
