"""The ranges that a user states for generated code, and points at which to try it there."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import sympy
from numpy.typing import NDArray
from sympy import Basic, Expr

from marginalize.codegen.quantity import Quantity
from marginalize.errors import ModelError
from marginalize.symbolic.building import names_in
from marginalize.symbolic.expressions import is_sequence, items_of, to_expr
from marginalize.symbolic.kinks import JUMPS, KINKS, sides_of
from marginalize.symbolic.nodes.binding import Binding
from marginalize.symbolic.numbers import Floats
from marginalize.symbolic.points import by_name
from marginalize.symbolic.polynomials import polynomial

Domain = dict[str, tuple[float, float]]
POINTS = 3000
_AT_LEVELS = 0.3  # the share of an input's values that are at its levels or between two
_ON_BOUNDARY = 40  # points on each boundary that moves with other inputs


def read(over: Mapping[Any, Any], quantity: Quantity) -> Domain:
    """The range of each input, as doubles."""
    domain = {name: _range(name, ends) for name, ends in by_name(over, quantity.names).items()}
    if missing := sorted(quantity.inputs.difference(domain)):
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
    rng, shape = np.random.default_rng(0), (count, POINTS)
    sizes = 10 ** np.where(rng.random(shape) < 0.7, rng.uniform(-1, 1, shape), rng.uniform(-5, 1.5, shape))
    sizes = np.where(rng.random(shape) < 0.1, np.round(sizes), sizes)
    return np.where(rng.random(shape) < 0.25, -sizes, sizes)


def boundaries(parts: Iterable[Basic], domain: Domain) -> list[tuple[str, Expr, bool]]:
    """Where the formulas change branch: an input, its value there, and whether that is a jump."""
    found: dict[tuple[str, Expr, bool], None] = {}
    for kink in (kink for part in parts for kink in _kinks(part, frozenset(domain))):
        decider = sides_of(kink)[0]
        for own in sorted(decider.free_symbols, key=str):
            powers = polynomial(decider, [own], 2) or {}
            c, b, a = (powers.get((power,), sympy.S.Zero) for power in range(3))
            # A narrow interval such as (x - 2)**2 < 1e-6 lies about the vertex.
            if a != 0 or b != 0:
                found[own.name, -b / (2 * a) if a != 0 else -c / b, isinstance(kink, JUMPS)] = None
    return list(found)


def _kinks(expr: Basic, inputs: frozenset[str]) -> Iterator[Basic]:
    """The kinks that the inputs alone decide."""
    if isinstance(expr, KINKS) and names_in(expr) <= inputs and not expr.has(Binding):
        yield expr
    for arg in expr.args:
        yield from _kinks(arg, inputs - expr.bound_names if isinstance(expr, Binding) else inputs)


def sample(
    domain: Domain, edges: list[tuple[str, Expr, bool]], run: Callable[[Expr, Floats], Floats], count: int
) -> tuple[Floats, NDArray[np.bool_]]:
    """Seeded points, a column each, and which of them were put on a kink or on a moving boundary.

    Errors peak at the corners and on the faces, at zero and near it, so each coordinate often lies at an end
    or on a log scale. A branch such as arm == 2 has no volume, so points are also put in each of the `edges`.
    """
    if not domain:
        return np.empty((0, 1)), np.zeros(1, bool)
    rng, names = np.random.default_rng(0), list(domain)
    points = np.array([_coordinates(*ends, count, rng) for ends in domain.values()])
    cells = []
    for i, (name, (low, high)) in enumerate(domain.items()):
        own = [(float(at), is_jump) for by, at, is_jump in edges if by == name and at.is_number]
        ends = sorted({low, high, *(at for at, _ in own if low <= at <= high)})
        levels = [at for at, is_jump in own if is_jump and low <= at <= high]
        inner = [*levels, *(a + (b - a) / 2 for a, b in itertools.pairwise(ends))] if own else []
        if inner:
            points[i] = np.where(rng.random(count) < _AT_LEVELS, rng.choice(inner, count), points[i])
        cells.append(sorted({low, high, *inner}))
    if math.prod(map(len, cells)) <= count // 2:
        corners = np.array(list(itertools.product(*cells))).T
    else:
        corners = np.array([rng.choice(values, count // 3) for values in cells])
    ordinary = rng.permutation(np.unique(np.hstack([corners, points]), axis=1), axis=1)
    placed = []
    for name, at, is_jump in edges:
        if not (is_jump and at.is_number):
            chosen = points[:, rng.integers(count, size=_ON_BOUNDARY)]
            chosen[i := names.index(name)] = run(at, chosen)
            placed.append(chosen[:, (domain[name][0] <= chosen[i]) & (chosen[i] <= domain[name][1])])
    whole = np.hstack([ordinary, *(np.unique(part, axis=1) for part in placed)])
    return whole, np.arange(whole.shape[1]) >= ordinary.shape[1]


def _coordinates(low: float, high: float, count: int, rng: np.random.Generator) -> Floats:
    small = 10 ** rng.uniform(-8, 0, count)
    choices: list[Any] = [low, high, low + (high - low) * rng.random(count), high * small, low * small, 0.0]
    if low * high > 0:
        choices[3:] = [rng.permutation(np.geomspace(low, high, count))] * 3
    kind = rng.choice(len(choices), count, p=[0.15, 0.15, 0.55, 0.06, 0.06, 0.03])
    return np.clip(np.choose(kind, choices), low, high)
