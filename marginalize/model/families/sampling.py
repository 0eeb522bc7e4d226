"""Random draws that stay right at extreme parameters, where NumPy's own refuse or lose their digits."""

import numpy as np
from numpy.random import Generator

from marginalize.symbolic.numbers import Floats

_LARGE_MEAN = 1e10  # above it, NumPy's Poisson sampler takes differences of logarithms that are too large
_MANY_TRIALS = 2**30
_NO_SPREAD = 1e40  # a gamma variable of such a shape is its mean, to a double's precision


def poisson(rng: Generator, mean: Floats) -> Floats:
    """For a large mean, by the Cornish-Fisher expansion, whose error in probability is of order 1/mean."""
    is_small = mean < _LARGE_MEAN
    counts = rng.poisson(np.where(is_small, mean, 0)).astype(float)
    if is_small.all():
        return counts
    z = rng.standard_normal(mean.shape)
    return np.where(is_small, counts, np.rint(mean + np.sqrt(mean) * z + (z * z - 1) / 6))


def unit_gamma(rng: Generator, shape: Floats) -> Floats:
    """Gamma variables with mean 1, or 0 for a shape of 0."""
    shape = np.minimum(shape, _NO_SPREAD)
    return rng.standard_gamma(shape) / np.where(shape > 0, shape, 1)


def first_arrival(rng: Generator, rate: Floats) -> Floats:
    """The time of the first event of a Poisson process, given that it falls between 0 and 1."""
    rate = np.maximum(rate, 1e-100)
    return np.minimum(-np.log1p(rng.random(rate.shape) * np.expm1(-rate)) / rate, 1)


def positive_negative_binomial(rng: Generator, size: Floats, scale: Floats) -> Floats:
    """A Poisson process with a gamma rate has one event for sure, and then those in the time left.

    On the clock log(1 + scale*t) its first event is exponential. That event adds 1 to the rate's shape.
    """
    clock = np.log1p(scale)
    left = np.expm1((1 - first_arrival(rng, size * clock)) * clock)
    return 1 + poisson(rng, (size + 1) * left * unit_gamma(rng, size + 1))


def beta(rng: Generator, a: Floats, b: Floats) -> tuple[Floats, Floats]:
    """Beta variables and 1 less each, from the logarithms of gamma variables, which do not underflow."""
    shapes = np.maximum([a, b], 1e-300)
    first, second = np.log(rng.standard_gamma(shapes + 1)) - rng.standard_exponential(shapes.shape) / shapes
    return 1 / (1 + np.exp(second - first)), 1 / (1 + np.exp(first - second))


def binomial(rng: Generator, trials: Floats, chance: Floats, complement: Floats) -> Floats:
    """It counts the rarer outcome. Many trials are halved at their median order statistic, which is beta."""
    n, p, count = trials, np.minimum(chance, complement), np.zeros(trials.shape)
    while (many := n > _MANY_TRIALS).any():
        rank = np.floor(n / 2) + 1
        median = rng.beta(rank, np.maximum(n + 1 - rank, 1))
        cases = [many & (median <= p), many]
        count = count + np.where(cases[0], rank, 0)
        n, p = (
            np.select(cases, [n - rank, rank - 1], n),
            np.select(cases, [(p - median) / (1 - median), p / median], p),
        )
    count = count + rng.binomial(n.astype(np.int64), p)
    return np.where(chance <= complement, count, trials - count)


def inverse_gaussian(rng: Generator, mean: Floats, shape: Floats) -> Floats:
    """By the two roots of its chi-square transform, mean/ratio and mean*ratio, without cancellation."""
    y = rng.standard_normal(mean.shape) ** 2 * (mean / shape) / 2
    ratio = 1 + y + np.sqrt(y) * np.sqrt(y + 2)
    return np.where(rng.random(mean.shape) * (1 + ratio) < ratio, mean / ratio, mean * ratio)
