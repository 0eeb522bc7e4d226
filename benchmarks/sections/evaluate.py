"""Values in double precision."""

import os
import tracemalloc
from functools import partial

import peers
from inputs import model, points, rng
from measure import error_text, promised, ratio_text, references, relative_error, row, table, timed, typical

_CHECKED = 200  # points whose errors are measured
_POINTS = 500_000


def race(label, mean, rivals, one_variance=False):
    def new(size):
        return points(mean, size) | ({"s": rng.uniform(0.1, 4)} if one_variance else {})

    at = new(_CHECKED)
    truth = references(mean, at, _CHECKED)
    mean.evaluate(new(_POINTS))
    mine = typical(mean.evaluate, partial(new, _POINTS), least=7) / _POINTS
    row(label, "ours", mine, promised(relative_error(mean.evaluate(at), truth), 1e-13), None)
    for name, peer, size in rivals:
        theirs = typical(peer, partial(new, size), least=7) / size
        row(None, name, theirs, error_text(relative_error(peer(at), truth)), ratio_text(theirs, mine))


def races(means):
    def general(link):
        rules = [(f"Gauss-Hermite, {n} nodes", peers.gauss_hermite(link, n), 20_000) for n in (20, 100)]
        return [*rules, ("`scipy.integrate.quad`", peers.scipy_quad(link), 100)]

    mixture = ("8-term probit mixture", peers.probit_mixture, _POINTS)
    table(f"Means on {_POINTS:,} points beside the peers:", "link", "method", "a point", "error", "ratio")
    race("logit", means["logit"], [mixture, *general("logit")])
    race("logit, one variance", means["logit"], [mixture], one_variance=True)
    race("cloglog", means["cloglog"], general("cloglog"))
    race("probit", means["probit"], [("the formula in SciPy", peers.probit_formula, _POINTS)])


def sizes(means):
    counts = 100, 1_000_000, 10_000_000
    table(
        "A whole call, and the memory that the largest takes beyond inputs and outputs:",
        "link",
        "first call, a scalar",
        "a scalar",
        *(f"{n:,} points" for n in counts),
        "memory",
    )
    for link, mean in means.items():
        first = timed(mean.evaluate, points(mean))[1]
        mean.evaluate(points(mean, _POINTS))
        times = [typical(mean.evaluate, partial(points, mean, size)) for size in (None, *counts)]
        at = points(mean, counts[-1])
        tracemalloc.start()
        output = mean.evaluate(at).nbytes
        workspace = tracemalloc.get_traced_memory()[1] - output
        tracemalloc.stop()
        row(link, first, *times, f"{workspace / 1e6:.0f} MB")


def threads(means):
    table(f"10,000,000 points on one core and on {os.cpu_count()}:", "link", "one", "all", "ratio")
    for link, mean in means.items():
        times = []
        for count in os.cpu_count(), 1:
            os.environ["OMP_NUM_THREADS"] = str(count)
            times.insert(0, typical(mean.evaluate, partial(points, mean, 10_000_000), least=3))
        row(link, *times, ratio_text(*times))


def run():
    means = {link: model(link).mean() for link in ("logit", "cloglog", "probit")}
    sizes(means)
    races(means)
    threads(means)
