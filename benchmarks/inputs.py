"""The models and points that several sections time. The points are new in every run."""

import numpy as np

import marginalize as mg

rng = np.random.default_rng()
NORMAL = mg.Normal("b", sd="s")
_RANGES = {"m": (-6, 6), "s": (0.1, 4), "k": (0.5, 5), "x": (-2, 3)}


def model(link, family="bernoulli", law=NORMAL, **options):
    return mg.GLMM("m + b", link=link, family=family, random=law, **options)


def points(quantity, size=None):
    """Arrays of this size for the quantity's names, or plain floats."""
    return {name: rng.uniform(*_RANGES[name], size) for name in sorted(quantity.names)}
