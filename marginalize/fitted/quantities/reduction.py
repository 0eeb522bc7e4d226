"""A fitted model as a small GLMM in a few inputs, so that dozens of coefficients cost no more derivations.

Normal effects that enter a predictor linearly add up to one normal variable. The predictor is then eta + u
with u ~ N(0, v), and the rules work in eta and v alone; the chain rule leads back to the parameters.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

from sympy import Add, Expr, S

from marginalize.model import GLMM
from marginalize.model.effects import effect_names, linear_form, part, quadratic_form
from marginalize.model.families import Family
from marginalize.symbolic.building import SYMPY_LOCK, names_in, substitute, symbol
from marginalize.symbolic.laws import Law, Normal
from marginalize.symbolic.nodes.binding import fresh_name


@dataclass(frozen=True)
class Reduction:
    """`model` has the same response as the original, once each of its names has its value in `inputs`."""

    model: GLMM
    inputs: Mapping[str, Expr]
    variances: frozenset[str]  # the inputs that are quadratic forms
    shared: tuple[str, ...]  # the effects that stand for the shared ones


class _Reduced(GLMM):
    _is_internal = True


class _Inputs:
    """Gives new names to parts of a model."""

    def __init__(self, model: GLMM) -> None:
        self.taken = {*model.names, *model.effects}
        self.values: dict[str, Expr] = {}

    def name(self, stem: str) -> str:
        self.taken.add(name := fresh_name(stem, self.taken))
        return name

    def add(self, stem: str, value: Expr) -> Expr:
        self.values[name := self.name(stem)] = value
        return symbol(name)


@lru_cache(maxsize=64)
def reduce(model: GLMM, held: tuple[str, ...] = (), shared: tuple[str, ...] | None = None) -> Reduction:
    """`held` effects become covariates. The `shared` ones, by default all, are kept apart from the rest."""
    with SYMPY_LOCK:
        _, free, given = part(model.random, held)
        common, others, paths = part(free, effect_names(free) if shared is None else shared)
        family = model.family.substituted(given).substituted(paths)
        link = model.link.substituted(given).substituted(paths)
        predictors = {
            stem: substitute(substitute(expr, given), paths)
            for stem, expr in (("eta", model.predictor), ("zeta", model.zero))
            if expr is not None
        }
        effects = effect_names(common + others)
        inputs = _Inputs(model)
        laws, own = [*common, *others], list(effect_names(common))
        variances = []
        for stem, expr in predictors.items():
            if (form := linear_form(expr, effects)) is None:
                continue
            fixed, slopes = form
            elsewhere = names_in(*(other for key, other in predictors.items() if key != stem))
            elsewhere |= family.names | link.names
            noise = S.Zero
            for group in (common, others):
                summed = [law for law in group if _adds_up(law, slopes, elsewhere)]
                if not summed:
                    continue
                normals = [law for law in summed if isinstance(law, Normal)]
                variance = inputs.add("v", Add(*(quadratic_form(law, slopes, slopes) for law in normals)))
                for law in normals:
                    for effect, centre in zip(law.effects, law.centre, strict=True):
                        fixed += slopes.pop(effect.name, S.Zero) * centre
                    laws.remove(law)
                noise += (u := symbol(inputs.name("u")))
                laws.append(Normal.of([u], [S.Zero], [[variance]]))
                variances.append(variance.name)
                own += [u.name] if group is common else []
            rest = Add(*(slope * symbol(name) for name, slope in slopes.items()))
            predictors[stem] = inputs.add(stem, fixed) + noise + rest
        family = _with_plain_parameters(family, effects, inputs)
        small = _Reduced(
            predictors["eta"], link=link, family=family, random=laws, zero=predictors.get("zeta")
        )
    values = {name: inputs.values.get(name, symbol(name)) for name in sorted(small.names)}
    return Reduction(
        small, values, frozenset(variances), tuple(name for name in small.effects if name in own)
    )


def _adds_up(law: Law, slopes: Mapping[str, Expr], elsewhere: frozenset[str]) -> bool:
    names = effect_names([law])
    return isinstance(law, Normal) and elsewhere.isdisjoint(names) and not slopes.keys().isdisjoint(names)


def _with_plain_parameters(family: Family, effects: tuple[str, ...], inputs: _Inputs) -> Family:
    """A dispersion predictor becomes one input."""
    plain = {
        keyword: inputs.add(keyword, value)
        for keyword, value in family.parameters.items()
        if isinstance(value, Expr)
        and not value.is_Symbol
        and names_in(value)
        and names_in(value) <= family.names.difference(effects)
    }
    return type(family)(**{**family.parameters, **plain}) if plain else family
