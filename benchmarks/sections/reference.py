"""Reference values."""

import statistics
from functools import partial

import mpmath
import peers
from inputs import NORMAL, model, points, rng
from measure import error_text, promised, ratio_text, relative_error, row, table, timed, typical

import marginalize as mg


def race(link, digits, count, name, peer, certify=False):
    mean = model(link).mean()
    ours, theirs = [], []
    for at in (points(mean) for _ in range(count + 1)):
        found, seconds = timed(mean.reference, at, digits, certify)
        other, other_seconds = timed(peer, link, digits, **at, limit=30)
        truth = [mean.reference(at, digits + 10, not certify).value]
        ours.append((seconds, relative_error([found.value], truth)))
        theirs.append((other_seconds, relative_error([other], truth)))
    # The first point has filled each side's tables of nodes.
    mine, other = (statistics.geometric_mean(seconds for seconds, _ in side[1:]) for side in (ours, theirs))
    my_error, other_error = (max(error for _, error in side) for side in (ours, theirs))
    mean_name = f"{link}, certified" if certify else link
    my_error = promised(my_error, mpmath.mpf(10) ** (1 - digits))
    row(mean_name, digits, mine, my_error, name, other, error_text(other_error), ratio_text(other, mine))


def races():
    table("One mean beside the peers:", "link", "digits", "ours", "error", "peer", "time", "error", "ratio")
    for link, digits, count in [
        ("logit", 15, 8),
        ("logit", 30, 8),
        ("logit", 300, 1),
        ("cloglog", 30, 8),
        ("cauchit", 30, 8),
    ]:
        race(link, digits, count, "`mpmath.quad`", peers.mpmath_quad)
    for link in "logit", "cloglog":
        for digits, count in (30, 8), (300, 2):
            race(link, digits, count, "Arb", peers.arb_integral, certify=True)


def logit_family():
    p = "expit(m + b)"
    table("Powers and derivatives of expit, at 50 digits:", "integrand", "time", "against expit")
    mean = mg.expect(p, NORMAL)
    family = {
        "expit": mean,
        "expit²": mg.expect(f"{p}^2", NORMAL),
        "expit⁵": mg.expect(f"{p}^5", NORMAL),
        "first derivative": mean.diff("m"),
        "second derivative": mean.diff("m").diff("m"),
        "derivative in the sd": mean.diff("s"),
    }
    shared, times = [points(mean) for _ in range(50)], {}
    for name, quantity in family.items():
        times[name] = statistics.median(timed(quantity.reference, at, 50)[1] for at in shared)
        row(name, times[name], ratio_text(times[name], times["expit"]))


def dimensions():
    pair = mg.Normal(["b", "c"], cov=[[1.1, 0.3], [0.3, 0.6]])
    triple = mg.Normal(["b", "c", "d"], cov=[[1.1, 0.3, 0.2], [0.3, 0.6, -0.1], [0.2, -0.1, 0.8]])
    table("Integrals that stay in several dimensions:", "integrand", "dimensions", "digits", "time")
    for name, count, digits, text, *laws in [
        ("logit covariance, random slope", 2, 30, "expit(m + b)*expit(m + 0.4 + b + c)", pair),
        ("correlated hurdle", 2, 30, "expit(0.5 - c)*exp(m + b)/(1 - exp(-exp(m + b)))", pair),
        (
            "normal plus Laplace",
            2,
            30,
            "expit(m + b + c)",
            mg.Normal("b", sd=1.2),
            mg.Laplace("c", scale=0.7),
        ),
        ("three logit responses", 3, 15, "expit(m + b)*expit(m + c)*expit(d - m)", triple),
    ]:
        reference = partial(mg.expect(text, *laws).reference, digits=digits)
        row(name, count, digits, typical(reference, lambda: {"m": rng.uniform(-3, 3)}, limit=20))


def run():
    races()
    logit_family()
    dimensions()
