"""Whether a model is one for every value that its effects can take."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from sympy import Ne, S
from sympy.core.relational import Relational

from marginalize.errors import ModelError
from marginalize.model.effects import Laws, effect_names, used_by, with_signs
from marginalize.symbolic.building import names_in, symbol
from marginalize.symbolic.conditions import Condition
from marginalize.symbolic.laws import Discrete
from marginalize.symbolic.vectors.shapes import Shape


def for_all(requirements: Iterable[Condition], laws: Laws) -> Iterator[Condition]:
    """Requirements free of the laws' variables, under which the given ones hold for all their values."""
    for requirement in requirements:
        used = used_by(requirement.holds, laws)
        if not used:
            yield requirement
        elif isinstance(requirement.holds, Shape):
            # The quantity's own products say that the law's length fits.
            yield requirement.substituted(dict.fromkeys(effect_names(used), S.Zero))
        elif finite := next((law for law in used if isinstance(law, Discrete)), None):
            names = effect_names([finite])
            at_points = (requirement.substituted(dict(zip(names, p, strict=True))) for p in finite.points)
            yield from for_all(at_points, laws)
        elif not isinstance(requirement.holds, Ne):  # which fails only with probability zero
            yield from _by_sign(requirement, used)


def _by_sign(requirement: Condition, laws: Laws) -> Iterator[Condition]:
    holds, names = requirement.holds, effect_names(laws)
    if isinstance(holds, Relational) and holds.rel_op in ("<", "<=", ">", ">="):
        margin = holds.gts - holds.lts
        free, rest = margin.as_independent(*map(symbol, names), as_Add=False)
        strict = "=" not in holds.rel_op
        signed = with_signs(rest, laws)
        if signed.is_positive or (signed.is_nonnegative and not strict):
            yield replace(requirement, holds=free > 0 if strict else free >= 0)
            return
        # A linear function on an interval is least at an end, which itself has probability zero.
        law, *others = laws
        if all(end.is_finite for end in law.support) and not margin.diff(law.effects[0]).has(*law.effects):
            closed = replace(requirement, holds=margin >= S.Zero)
            ends = (closed.substituted({law.effects[0].name: end}) for end in law.support)
            yield from for_all(ends, tuple(others))
            return
    listed = ", ".join(sorted(names_in(holds).intersection(names)))
    raise ModelError(
        f"{requirement.reason}, whatever the value of {listed}: "
        "write it in a form that makes this plain, such as exp(...)"
    )
