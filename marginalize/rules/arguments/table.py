"""Which argument goes with which rule."""

from collections.abc import Iterable
from dataclasses import replace

from sympy import Symbol

from marginalize.errors import ModelError
from marginalize.rules.arguments import densities, latent, normal, several
from marginalize.rules.arguments.case import Argument, Case
from marginalize.symbolic.nodes.expectation import Expectation
from marginalize.symbolic.record import Step

# The first that yields lines is taken. A rule that is not here, such as linearity, is its own argument.
ARGUMENTS: dict[str, tuple[Argument, ...]] = {
    "tilt": (normal.completing_the_square, normal.tilting, densities.against_density),
    "Stein": (normal.stein,),
    "jump": (normal.jump,),
    "reflection": (normal.reflection,),
    "orthant": (latent.orthant,),
    "latent variable": (
        latent.convolution,
        latent.bridge_power,
        latent.bridge_integral,
        densities.against_density,
    ),
    "moments": (densities.moments,),
    "probability integral": (densities.probability_integral,),
    "characteristic function": (normal.wave, densities.against_density),
    "generating function": (densities.kernel,),
    "partial moments": (densities.against_density,),
    "incomplete gamma": (densities.against_density,),
    "change of variable": (densities.against_density,),
    "chi-square": (densities.against_density,),
    "gamma sum and ratio": (several.sum_and_ratio,),
    "order statistic": (several.extreme,),
    "conditional independence": (several.conditioning,),
    "iterated expectation": (several.conditioning,),
    "Mellin": (densities.against_density,),
    "antiderivative": (densities.against_density,),
}


def argued(step: Step, taken: Iterable[str] = ()) -> Step:
    """The step with its argument, whose own variables have none of the names `taken`."""
    if step.argument or step.bookkeeping or not isinstance(step.before, Expectation):
        return step
    names = frozenset(taken).union(own.name for own in step.before.atoms(Symbol))
    case = Case(step.before, step.after, step.reason, names)
    for argument in ARGUMENTS.get(step.rule, ()):
        try:
            if lines := tuple(argument(case)):
                return replace(step, argument=lines)
        except ModelError:
            continue  # a line has no value for these numbers, though the rule's result has
    return step
