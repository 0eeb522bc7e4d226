"""The ranges that a user states for generated code, and points at which to try it there."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from marginalize.errors import ModelError
from marginalize.symbolic.expressions import is_sequence, items_of, to_expr
from marginalize.symbolic.numbers import Floats
from marginalize.symbolic.points import by_name

if TYPE_CHECKING:
    from marginalize.derivation.generated import Source as Derivation

Domain = dict[str, tuple[float, float]]
_POINTS = 3000
_CORNER_BITS = 10


def read(over: Mapping[Any, Any], derivation: Derivation) -> Domain:
    """The range of each input, as doubles."""
    domain = {name: _range(name, ends) for name, ends in by_name(over, derivation.names).items()}
    if missing := sorted(derivation.inputs.difference(domain)):
        raise ModelError(f"missing a range for {', '.join(missing)}: give one, or put a value in its place")
    return domain


def _range(name: str, ends: Any) -> tuple[float, float]:
    problem = f"the range of {name} must be two finite numbers (low, high), not {str(ends)[:60]}"
    try:
        low, high = (float(to_expr(end)) for end in (items_of(ends) if is_sequence(ends) else []))
    except (ValueError, TypeError):
        raise ModelError(problem) from None
    if not 0 <= high - low < math.inf:
        raise ModelError(problem)
    return low, high


def scattered(count: int) -> Floats:
    """Seeded points of `count` inputs with no ranges: each is of ordinary size, or far smaller or larger."""
    rng, shape = np.random.default_rng(0), (count, _POINTS)
    sizes = 10 ** np.where(rng.random(shape) < 0.7, rng.uniform(-1, 1, shape), rng.uniform(-5, 1.5, shape))
    sizes = np.where(rng.random(shape) < 0.1, np.round(sizes), sizes)
    return np.where(rng.random(shape) < 0.25, -sizes, sizes)


def sample(domain: Domain) -> Floats:
    """Seeded points, a column each: the corners and others, mixed.

    Errors peak on the faces, at zero and near it, so each coordinate often lies at an end or on a log scale.
    """
    rng = np.random.default_rng(0)
    columns: list[Floats] = []
    for low, high in domain.values():
        small = 10 ** rng.uniform(-8, 0, _POINTS)
        choices: list[Any] = [
            low,
            high,
            low + (high - low) * rng.random(_POINTS),
            high * small,
            low * small,
            0.0,
        ]
        if low * high > 0:
            spread = rng.permutation(np.geomspace(low, high, _POINTS))
            choices[3:] = [spread] * 3
        kind = rng.choice(len(choices), _POINTS, p=[0.15, 0.15, 0.55, 0.06, 0.06, 0.03])
        columns.append(np.clip(np.choose(kind, choices), low, high))
    if len(domain) <= _CORNER_BITS:
        corners = np.array(list(itertools.product(*domain.values()))).T
    else:
        corners = np.array([rng.choice(ends, 2**_CORNER_BITS) for ends in domain.values()])
    return rng.permutation(np.unique(np.hstack([corners, np.array(columns)]), axis=1), axis=1)
