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
from marginalize.symbolic.building import locked, names_in, substitute, symbol
from marginalize.symbolic.laws import Law, Normal
from marginalize.symbolic.nodes.binding import fresh_name

# The small model's names can reach a user in an error, so they say what they are.
_FIXED = {"mean": "fixed predictor", "zero": "fixed predictor of the zeros"}


@dataclass(frozen=True, eq=False)
class Reduction:
    """`model` has the same response as the original, once the names in `inputs` have their values."""

    model: GLMM
    inputs: Mapping[str, Expr]
    variances: frozenset[str] = frozenset()  # the inputs that are quadratic forms
    groups: tuple[tuple[str, ...], ...] = ()  # the effects that stand for each group of the original's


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
@locked
def reduce(model: GLMM, held: tuple[str, ...] = (), groups: tuple[tuple[str, ...], ...] = ()) -> Reduction:
    """`held` effects become covariates. Each of the `groups` of effects is kept apart from the others."""
    family, link, free, layers = model.family, model.link, model.random, []
    predictors = {
        key: own for key, own in (("mean", model.predictor), ("zero", model.zero)) if own is not None
    }
    for group in (held, *groups):
        own, free, paths = part(free, group)
        layers.append(list(own))
        family, link = family.substituted(paths), link.substituted(paths)
        predictors = {key: substitute(expr, paths) for key, expr in predictors.items()}
    layers = [*layers[1:], list(free)]
    effects = effect_names(law for layer in layers for law in layer)
    inputs, variances = _Inputs(model), []
    for key, expr in predictors.items():
        if (form := linear_form(expr, effects)) is None:
            continue
        fixed, slopes = form
        elsewhere = names_in(*(other for own, other in predictors.items() if own != key))
        elsewhere |= family.names | link.names
        noise = S.Zero
        for layer in layers:
            if summed := [
                law for law in layer if isinstance(law, Normal) and _adds_up(law, slopes, elsewhere)
            ]:
                variance = inputs.add(
                    "effect variance", Add(*(quadratic_form(w, slopes, slopes) for w in summed))
                )
                for law in summed:
                    for effect, centre in zip(law.effects, law.centre, strict=True):
                        fixed += slopes.pop(effect.name, S.Zero) * centre
                    layer.remove(law)
                noise += (total := symbol(inputs.name("summed effect")))
                layer.append(Normal.of([total], [S.Zero], [[variance]]))
                variances.append(variance.name)
        rest = Add(*(slope * symbol(name) for name, slope in slopes.items()))
        predictors[key] = inputs.add(_FIXED[key], fixed) + noise + rest
    small = _Reduced(
        predictors["mean"],
        link=link,
        family=_with_plain_parameters(family, effects, inputs),
        random=[law for layer in layers for law in layer],
        zero=predictors.get("zero"),
    )
    return Reduction(small, inputs.values, frozenset(variances), tuple(map(effect_names, layers[:-1])))


def _adds_up(law: Law, slopes: Mapping[str, Expr], elsewhere: frozenset[str]) -> bool:
    names = effect_names([law])
    return elsewhere.isdisjoint(names) and not slopes.keys().isdisjoint(names)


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
