"""Random responses from a model."""

from functools import lru_cache
from numbers import Integral
from typing import Any

import numpy as np
from sympy import S

from marginalize.derivation import Derivation, derive
from marginalize.derivation.arrays import doubles
from marginalize.derivation.vectors import entries_of
from marginalize.errors import ModelError
from marginalize.model.effects import effect_names
from marginalize.model.structure import Structure
from marginalize.symbolic.building import locked, names_in
from marginalize.symbolic.laws import Law
from marginalize.symbolic.laws.vector import VectorLaw
from marginalize.symbolic.numbers import Floats
from marginalize.symbolic.points import Point, by_name
from marginalize.symbolic.vectors.products import Listed
from marginalize.symbolic.vectors.shapes import KINDS, conforming, groups_in, ranks_in, require_lengths

MAX_SIZE = 10**8


@lru_cache(maxsize=16)
@locked
def _inputs(model: Structure) -> list[Derivation]:
    """Whether the link leaves the range, the chance of an extra zero, and what `draw` takes."""
    parts = model.given.outside, model.given.extra, *model.family.sampler_inputs(model.given.linked)
    names = model.names.union(model.effects)
    # A part may not hold a vector effect, which is a vector all the same.
    shapes = [own for law in model.random if isinstance(law, VectorLaw) for own in conforming(law.effect)]
    return [derive(part, requirements=[*model.requirements, *shapes], names=names) for part in parts]


def simulate(model: Structure, size: int, at: Point | None = None, *, seed: Any = None) -> Floats:
    if not isinstance(size, Integral) or isinstance(size, bool) or not 1 <= size <= MAX_SIZE:
        raise ModelError(f"size must be a whole number from 1 to {MAX_SIZE:,}, not {size!r}")
    try:
        rng = np.random.default_rng(seed)
    except (TypeError, ValueError):
        raise ModelError(f"seed must be a whole number from 0, or a generator, not {seed!r}") from None
    given, ranks = by_name(at, model.names.union(model.effects)), ranks_in(*model.uses)
    point = {n: doubles(n, entries_of(n, v, ranks[n]) if n in ranks else v) for n, v in given.items()}
    for name, values in point.items():
        rank = ranks.get(name, 0)
        if values.shape[: values.ndim - rank] not in ((), (1,), (size,)) or not np.isfinite(values).all():
            raise ModelError(f"{name} must be one finite {KINDS[rank][2:]}, or {size:,} of them")
    lengths = {name: point[name].shape[-1] for name in sorted(ranks.keys() & point.keys())}
    lengths = require_lengths(groups_in(*model.uses), lengths)
    for law in model.random:
        if isinstance(law, VectorLaw) and law.effect.name not in point:
            point[law.effect.name] = _vectors(law, size, point, lengths, rng)
        point.update(_effects(law, size, point, rng))
    outside, extra, *inputs = _inputs(model)
    if count := np.count_nonzero(np.broadcast_to(outside.evaluate(point), size)):
        raise ModelError(f"the link takes {count:,} of {size:,} means outside the family's range")
    values = [_finite(np.broadcast_to(part.evaluate(point), size), "means or parameters") for part in inputs]
    with np.errstate(over="ignore", invalid="ignore"):
        responses = model.family.draw(rng, *values)
    return _finite(np.where(rng.random(size) < extra.evaluate(point), 0.0, responses), "responses")


def _finite(values: Floats, what: str) -> Floats:
    if count := np.count_nonzero(~np.isfinite(values)):
        raise ModelError(f"{count:,} of the simulated {what} are too large for a float")
    return values


def _effects(law: Law, size: int, point: dict[str, Floats], rng: np.random.Generator) -> dict[str, Floats]:
    names = effect_names([law])
    if given := point.keys() & names:
        if len(given) < len(names):
            raise ModelError(f"the effects {', '.join(names)} share a law: give all of them or none")
        return {}
    parameters = {name: point[name] for name in names_in(law) if name in point}
    if varying := [name for name, values in parameters.items() if values.size > 1]:
        raise ModelError(f"{varying[0]} is a parameter of the effects' law, so it must be one number")
    draws = law.sample(size, {name: values.item() for name, values in parameters.items()}, seed=rng)
    _finite(draws, "effects")
    return dict(zip(names, draws.reshape(size, -1).T, strict=True))


def _vectors(
    law: VectorLaw, size: int, point: dict[str, Floats], lengths: dict[str, int], rng: np.random.Generator
) -> Floats:
    ranks, at = ranks_in(law), {name: point[name] for name in names_in(law) if name in point}
    if varying := [name for name, values in at.items() if values.ndim > ranks.get(name, 0)]:
        raise ModelError(f"{varying[0]} is a parameter of the effects' law, so it must have one value")
    if law.centre == 0 and law.effect.name in lengths:
        law = law.func(law.args[0], Listed(*[S.Zero] * lengths[law.effect.name]), *law.args[2:])
    return law.sample(size, {name: values.tolist() for name, values in at.items()}, seed=rng)
