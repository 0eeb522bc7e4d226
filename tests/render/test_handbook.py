"""The handbook is up to date, compiles, and prints the figures that SciPy gets from the definitions."""

import re
import runpy
from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest
from scipy import integrate, optimize, stats
from scipy.special import expit, logit, ndtr, ndtri

HANDBOOK = Path(__file__).parents[2] / "derivations"
BUILD = runpy.run_path(str(HANDBOOK / "build.py"))


def test_the_stored_files_are_what_the_scripts_print():
    generated = BUILD["generate"]()
    stored = {path.name: path.read_text(encoding="utf-8") for path in HANDBOOK.glob("*.tex")}
    stored["README.md"] = (HANDBOOK / "README.md").read_text(encoding="utf-8")
    assert generated == stored, "run: python derivations/build.py"


def test_every_script_is_an_entry():
    assert {path.stem for path in HANDBOOK.glob("*.py")} == {"build", *BUILD["ENTRIES"]}


@pytest.mark.parametrize("entry", BUILD["ENTRIES"])
def test_entry_compiles(entry, pdflatex):
    pdflatex((HANDBOOK / f"{entry}.tex").read_text(encoding="utf-8"))


Z = np.linspace(-12, 12, 601)  # the trapezoidal rule, which converges geometrically for these integrands
WEIGHTS = stats.norm.pdf(Z) * (Z[1] - Z[0])
BETA, G = np.array([-0.4, 0.7]), np.array([[0.36, 0.05], [0.05, 0.16]])
ROWS = np.array([[1, t] for t in (-1, 0, 1, 2)])


def normal(f, mean=0.0, var=1.0):
    return f(mean + np.sqrt(var) * Z) @ WEIGHTS


def bivariate(f, mean, cov):
    pair = np.linalg.cholesky(cov) @ np.reshape(np.meshgrid(Z, Z), (2, -1)) + np.reshape(mean, (2, 1))
    return f(*pair) @ np.outer(WEIGHTS, WEIGHTS).ravel()


def quad(f, low, high):
    return integrate.quad(f, low, high, epsabs=1e-13, epsrel=1e-13, limit=200)[0]


def identity():
    cov = np.array([[0.7, 0.21], [0.21, 0.33]])
    for x in np.array([[1, 1], [1, 2], [1, 3]]):
        yield x @ BETA, x @ cov @ x + 0.25, x @ cov @ [1, 0]


def log():
    cov = np.array([[0.36, 0.1], [0.1, 0.16]])
    base, *means = (
        normal(np.exp, x @ BETA, x @ cov @ x) for x in np.array([[1, t] for t in (0, -1, 1, 2, 3)])
    )
    return [(mean, np.log(mean), mean / base) for mean in means]


def moments(inverse, mean, var):
    """The mean and the variance of the clusters' means."""
    first = normal(inverse, mean, var)
    return first, normal(lambda u: (inverse(u) - first) ** 2, mean, var)


def counts():
    for x in ROWS:
        mean, between = moments(np.exp, x @ BETA, x @ G @ x)
        poisson, size_two = mean + between, mean + (between + mean**2) / 2 + between
        yield poisson, between / poisson, size_two, between / size_two


def probit():
    for x in ROWS:
        p, between = moments(ndtr, x @ BETA, x @ G @ x)
        yield p, ndtri(p), between / (p * (1 - p))


def toenail():
    for eta in -1.61464 - 0.39083 * np.array([0, 1, 2, 3, 6, 9, 12]):
        yield normal(expit, eta, 16.0037), expit(eta)


def bridge():
    def moment(eta, k, angle=0.6 * np.pi):
        total = quad(lambda b: expit(eta + b) ** k / (np.cosh(0.6 * b) + np.cos(angle)), -80, 80)
        return total * np.sin(angle) / (2 * np.pi)

    for eta in ROWS @ BETA:
        p = moment(eta, 1)
        yield p, (moment(eta, 2) - p**2) / (p * (1 - p))


def cloglog():
    def gamma(s):
        return quad(lambda w: np.exp(-s * w) * 4 * w * np.exp(-2 * w), 0, 40)

    return [(1 - gamma(s), 1 - np.exp(-(s**0.6))) for s in np.exp(ROWS @ BETA)]


def two_part():
    for c in 0.63 * np.array([-0.5, 0, 0.5]):
        yield (bivariate(lambda u, v: ndtr(u) * np.exp(v), [0.3, 1], [[0.81, c], [c, 0.49]]),)


def ordinal():
    for z in ROWS:
        low, high = (normal(ndtr, cut - 0.7 * z[1] + 0.2 * z[1] ** 2, z @ G @ z) for cut in (-0.5, 0.8))
        yield low, high - low


def tobit():
    return [(stats.norm(eta).expect(lb=0, epsabs=1e-13), ndtr(-eta)) for eta in ROWS @ BETA]


def marginalised():
    def intercept(x, conditional, marginal):
        return optimize.brentq(lambda d: normal(conditional, d, x @ G @ x) - marginal(x @ BETA), -5, 5)

    links = [(np.exp, np.exp), (ndtr, ndtr), (ndtr, expit), (expit, expit)]
    return [[intercept(x, *pair) for pair in links] for x in ROWS]


def frailty():
    def transform(s, k):
        return quad(lambda w: w**k * np.exp(-s * w) * 4 * w * np.exp(-2 * w), 0, 40)

    # Kendall's tau of an Archimedean copula, from its generator (1 + s/2)**-2.
    tau = 1 - 4 * quad(lambda s: s * (1 + s / 2) ** -6, 0, np.inf)
    for h in (0.1, 0.5, 1, 2, 5):
        treated, control = (k * transform(k * h, 1) / transform(k * h, 0) for k in (np.exp(0.7), 1))
        yield transform(np.exp(0.7) * h, 0), treated, control, treated / control, tau


def traits():
    p, (count, between) = normal(ndtr, -0.5, 1), moments(np.exp, 1, 0.5)
    assert (p, count, count + between) == pytest.approx((0.3618368, 3.490343, 11.39339), rel=5e-7)
    cov = bivariate(lambda u, v: (ndtr(u) - p) * np.exp(v), [-0.5, 1], [[1, 0.2], [0.2, 0.5]])
    # The slopes of the regressions on the latent values.
    psi = np.diag([normal(lambda u: u * ndtr(u - 0.5)), normal(lambda u: u * np.exp(1 + u), 0, 0.5) / 0.5])
    additive = psi @ [[0.4, 0.1], [0.1, 0.2]] @ psi.T
    return [(own,) for own in (p, count, count + between, cov, psi[0, 0], *additive[np.triu_indices(2)])]


def mixed_logit():
    for price in (2, 4, 6):

        def choice(constant, slope, price=price):
            odds = np.exp([0 * slope, constant + slope, constant + price * slope])
            return odds / odds.sum(axis=0)

        shares = bivariate(choice, [1, -0.5], np.diag([2, 0.04]))
        yield *shares, shares[1] / shares[0]


def series():
    """By Taylor's theorem, with the derivatives of expit as polynomials in it."""
    p, slope = expit(-1), np.polynomial.Polynomial([0, 1, -1])
    second = slope.deriv() * slope
    fourth = (second.deriv() * slope).deriv() * slope
    for v in (0.01, 0.1, 0.5, 1, 4):
        shift = v * second(p) / 2
        yield (
            normal(expit, -1, v),
            p + shift + v**2 * fourth(p) / 8,
            logit(p) + shift / slope(p),
            v * slope(p),
        )


def laplace():
    def given(b):
        return expit(b - 1) * expit(1 - b) ** 2

    for sd in (0.5, 1, 2, 4):
        mode = optimize.brentq(lambda b, sd=sd: 1 - 3 * expit(b - 1) - b / sd**2, -5, 5)
        curvature = 3 * expit(mode - 1) * expit(1 - mode) + 1 / sd**2
        peak = given(mode) * stats.norm.pdf(mode, scale=sd)
        yield np.log(normal(given, 0, sd**2)), mode, np.log(peak * np.sqrt(2 * np.pi / curvature))


FIGURES = {"logit": toenail} | {name: globals()[name] for name in BUILD["ENTRIES"] if name != "logit"}


def last_table(entry):
    """The cells of each row."""
    section = (HANDBOOK / f"{entry}.tex").read_text(encoding="utf-8").rpartition(r"\subsection")[2]
    (body,) = re.findall(r"\\hline.*?\\hline(.*?)\\hline", section, re.DOTALL)
    return [re.sub(r"\\phantom\{.*?\}|[$\s]", "", row).split("&") for row in body.split("\\\\\n")[:-1]]


@pytest.mark.parametrize("entry", BUILD["ENTRIES"])
def test_entry_prints_the_right_digits(entry):
    for row, expected in zip(last_table(entry), FIGURES[entry](), strict=True):
        for cell, value in zip(row[-len(expected) :], expected, strict=True):
            half_unit = 10.0 ** Decimal(cell).as_tuple().exponent / 2
            assert abs(float(cell) - value) <= half_unit + 1e-12
