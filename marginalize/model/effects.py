"""Working with some of a model's effects: naming them, parting them from the rest, and their moments."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import sympy
from sympy import Add, Basic, Expr, S, Symbol

from marginalize.errors import ModelError, unknown
from marginalize.render.latex.names import PRIME
from marginalize.symbolic.building import names_in, substitute, symbol
from marginalize.symbolic.expressions import is_sequence, items_of, name_of
from marginalize.symbolic.laws import Elliptical, Law, Normal, StudentT
from marginalize.symbolic.laws.vector import VectorLaw
from marginalize.symbolic.nodes.binding import fresh_name
from marginalize.symbolic.nodes.expectation import Expectation
from marginalize.symbolic.polynomials import linear
from marginalize.symbolic.vectors.projecting import project

Laws = tuple[Law, ...]


def effect_names(laws: Iterable[Law]) -> tuple[str, ...]:
    return tuple(effect.name for law in laws for effect in law.effects)


def read_effects(chosen: Any, laws: Laws) -> tuple[str, ...]:
    """The names of the effects given as a name, a law or a list of those; None means all."""
    known = effect_names(laws)
    if chosen is None:
        return known
    names = [
        name
        for item in (items_of(chosen) if is_sequence(chosen) else [chosen])
        for name in (effect_names([item]) if isinstance(item, Law) else [name_of(item)])
    ]
    for name in names:
        if name not in known:
            raise unknown("effect", name, known)
    return tuple(name for name in known if name in names)


def used_by(expr: Basic, laws: Iterable[Law]) -> Laws:
    used = names_in(expr)
    return tuple(law for law in laws if used.intersection(effect_names([law])))


def averaged(integrand: Expr, laws: Iterable[Law]) -> Expr:
    """E[integrand], over those of the laws that it depends on."""
    return Expectation(integrand, *used_by(integrand, laws))


def part(laws: Laws, held: Collection[str]) -> tuple[Laws, Laws, dict[str, Expr]]:
    """The laws of the held effects, laws independent of them, and the other effects in terms of both.

    An effect that is correlated with held ones is its regression on them plus an independent remainder, which
    takes over its name.
    """
    own, others, paths = [], [], {}
    for law in laws:
        inside = [i for i, effect in enumerate(law.effects) if effect.name in held]
        if len(inside) == len(law.effects):
            own.append(law)
        elif not inside:
            others.append(law)
        elif isinstance(law, Elliptical):
            own.append(law.restricted(inside))
            remainder, regressions = _regress(law, inside)
            others.append(remainder)
            paths.update(regressions)
        else:
            raise ModelError(
                f"the effects {', '.join(effect_names([law]))} share a {type(law).__name__} law, so name all "
                "of them or none: only Normal and StudentT effects can be taken apart"
            )
    return tuple(own), tuple(others), paths


def _regress(law: Elliptical, inside: Sequence[int]) -> tuple[Law, dict[str, Expr]]:
    """Condition on one held effect after another: the matrix becomes its Schur complement."""
    size = range(len(law.effects))
    centre, matrix = list(law.centre), [list(row) for row in law.matrix]
    distance, rank = S.Zero, 0
    for k in inside:
        row, surprise = matrix[k], law.effects[k] - centre[k]
        if row[k] == 0:
            continue
        distance, rank = distance + surprise**2 / row[k], rank + 1
        centre = [centre[i] + row[i] / row[k] * surprise for i in size]
        matrix = [[matrix[i][j] - row[i] * row[j] / row[k] for j in size] for i in size]
    outside = [i for i in size if i not in inside]
    remainder, stretch = law.like(law.effects, [S.Zero for _ in size], matrix).restricted(outside), S.One
    if isinstance(law, StudentT):
        # The held effects tell of the shared chi-square too.
        remainder = remainder.func(*remainder.args[:-1], law.df + rank)
        stretch = sympy.sqrt((law.df + distance) / (law.df + rank))
    return remainder, {law.effects[i].name: centre[i] + stretch * law.effects[i] for i in outside}


def joint_moment(first: Expr, second: Expr, laws: Laws, shared: Collection[str]) -> Expr:
    """E[first * second], where the two have the `shared` effects in common and the others each their own."""
    own, others, paths = part(laws, shared)
    first, second = substitute(first, paths), substitute(second, paths)
    taken = {*names_in(first, second, *laws), *effect_names(laws)}
    copies: dict[Symbol, Symbol] = {}
    for name in effect_names(others):
        copies[symbol(name)] = symbol(fresh_name(name + PRIME, taken))
        taken.add(copies[symbol(name)].name)
    product = first * second.xreplace(copies)
    return averaged(product, (*own, *others, *(law.xreplace(copies) for law in others)))


def covariance(first: Expr, second: Expr, laws: Laws, shared: Collection[str] | None = None) -> Expr:
    """The covariance of two functions of the effects that have the `shared` ones, or all, in common."""
    shared = effect_names(laws) if shared is None else shared
    if not shared:
        return S.Zero
    return joint_moment(first, second, laws, shared) - averaged(first, laws) * averaged(second, laws)


def linear_form(expr: Expr, effects: Iterable[str]) -> tuple[Expr, dict[str, Expr]] | None:
    """The constant and the non-zero slopes of an expression that is linear in the effects."""
    names = list(effects)
    if (form := linear(expr, [symbol(name) for name in names])) is None:
        return None
    return form.intercept, {name: slope for name, slope in zip(names, form.slopes, strict=True) if slope != 0}


def fixed_part(expr: Expr, effects: Iterable[str]) -> Expr:
    """The constant of a linear form; otherwise the terms that are free of the effects."""
    form = linear_form(expr, effects)
    return form[0] if form else expr.as_independent(*map(symbol, effects), as_Add=True)[0]


def quadratic_form(law: Elliptical, left: Mapping[str, Expr], right: Mapping[str, Expr]) -> Expr:
    return Add(
        *(
            left.get(a.name, 0) * entry * right.get(b.name, 0)
            for a, row in zip(law.effects, law.matrix, strict=True)
            for b, entry in zip(law.effects, row, strict=True)
        )
    )


def predictor_covariance(
    first: Expr, second: Expr, laws: Laws, shared: Collection[str] | None = None
) -> Expr:
    """`covariance`, which for linear forms in normal effects is written at once as z'Gz."""
    if any(isinstance(law, VectorLaw) for law in laws):
        (first, second), laws, forms = project([first, second], laws)
        held = (own for form, own in forms.items() if names_in(form).intersection(shared or ()))
        shared = None if shared is None else [*shared, *names_in(*held)]
    effects = effect_names(laws)
    left, right = linear_form(first, effects), linear_form(second, effects)
    if left is None or right is None:
        return covariance(first, second, laws, shared)
    own, _, paths = part(laws, effects if shared is None else shared)
    total = S.Zero
    for law in own:
        a, b = ({e.name: substitute(f, paths).diff(e) for e in law.effects} for f in (first, second))
        if isinstance(law, Normal):
            total += quadratic_form(law, a, b)
        elif any(not (slope * other).is_zero for slope in a.values() for other in b.values()):
            if paths.keys() and isinstance(law, StudentT):
                return covariance(first, second, laws, shared)
            one, other = (Add(*(slopes[e.name] * e for e in law.effects)) for slopes in (a, b))
            total += covariance(one, other, (law,))
    return total


def with_signs(expr: Expr, laws: Laws) -> Expr:
    """The expression with each effect that is never negative marked positive, for questions of sign."""
    positive = [law.effects[0] for law in laws if law.support[0].is_nonnegative]
    return expr.xreplace({effect: Symbol(effect.name, positive=True) for effect in positive})


def normal_moments(predictor: Expr, laws: Laws, purpose: str) -> tuple[Expr, Expr]:
    """The mean and variance of a predictor that is linear in normal effects, as `purpose` needs it to be."""
    (predictor,), laws, _ = project([predictor], used_by(predictor, laws))
    form = linear_form(predictor, effect_names(laws))
    normals = [law for law in laws if isinstance(law, Normal)]
    if form is None or len(normals) < len(laws):
        raise ModelError(f"{purpose} needs a predictor that is linear in normal effects")
    centres = {b.name: centre for law in normals for b, centre in zip(law.effects, law.centre, strict=True)}
    return substitute(predictor, centres), Add(*(quadratic_form(law, form[1], form[1]) for law in normals))
