"""Quadrature rules, from coarse to fine."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from marginalize.symbolic.numbers import Floats

# Nodes on each axis: each count is about 1.4 times the last. The first rule is Laplace's approximation.
COUNTS = (1, 3, 5, 7, 10, 14, 20, 28, 40, 56, 80, 112, 160, 224, 320, 450, 640, 900, 1280, 1800)
_MOST_NODES = 600_000  # in a product rule, before its corners are cut
_SCAN = {1: 49, 2: 17, 3: 9}  # points on each axis of the even grid
_SCAN_EDGE = 6.0


class Rule(NamedTuple):
    """The integral of f over z is about the sum of exp(log_weights) f(z), times (2 pi)**(dimension/2)."""

    nodes: Floats  # a row of ones, then a row for each coordinate
    log_weights: Floats


def radius(level: int) -> float:
    """Of the ball that a rule covers. Beyond 38 the weights underflow."""
    return min(4 + 0.8 * COUNTS[level] ** 0.5, 36.0)


def finest_level(dimension: int) -> int:
    return max(level for level, count in enumerate(COUNTS) if count**dimension <= _MOST_NODES)


@lru_cache(maxsize=32)
def hermite(level: int, dimension: int) -> Rule:
    """The product Gauss-Hermite rule, less the nodes outside a ball.

    The ball grows with the level, so comparing two levels also tests what it leaves out.
    """
    from scipy.special import roots_hermitenorm

    points, weights = roots_hermitenorm(COUNTS[level])
    near = abs(points) <= radius(level)
    points, weights = points[near], weights[near] / np.sqrt(2 * np.pi)
    return _product(points, np.log(weights) + points**2 / 2, dimension, radius(level))


@lru_cache(maxsize=3)
def scan(dimension: int) -> Rule:
    """An even grid over the values that standard normal effects take."""
    points, step = np.linspace(-_SCAN_EDGE, _SCAN_EDGE, _SCAN[dimension], retstep=True)
    return _product(points, np.full(len(points), np.log(step / np.sqrt(2 * np.pi))), dimension, _SCAN_EDGE)


def _product(points: Floats, log_weights: Floats, dimension: int, reach: float) -> Rule:
    index = np.indices((len(points),) * dimension).reshape(dimension, -1)
    index = index[:, np.linalg.norm(points[index], axis=0) <= reach]
    return Rule(np.vstack([np.ones(index.shape[1]), points[index]]), log_weights[index].sum(axis=0))
