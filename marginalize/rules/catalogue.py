"""The built-in rules, in the order they are tried. A new rule is listed here."""

from marginalize.rules.library import (
    antiderivative,
    canonical,
    existence,
    gaussian,
    kinks,
    latent,
    laws,
    logistic,
    mellin,
    nesting,
    orthant,
    reduction,
    structure,
    sums,
    transforms,
)
from marginalize.rules.search import Catalogue

_EXACT = (
    structure.unused,
    laws.mixture,
    laws.point_mass,
    nesting.inner_first,
    structure.constant_factor,
    nesting.tower,
    structure.independence,
    reduction.linear_forms,
    kinks.point_jumps,
)

REDUCING = Catalogue(always=_EXACT, first=(), each=(sums.separate,), last=())
REDUCING_RULES = frozenset(rule.name for rule in _EXACT)

CLOSING = Catalogue(
    always=(*_EXACT, canonical.link_form, canonical.cancel_inverses),
    first=(
        canonical.common_functions,
        laws.standardise,
        mellin.beta_weight,
        transforms.moments,
        latent.own_distribution,
        mellin.absolute_power,
        mellin.normal_power,
        mellin.robit,
        mellin.euler_integral,
        mellin.reciprocal_exponent,
        kinks.cases,
        sums.linearity,
        kinks.thresholds,
        canonical.product_to_sum,
        gaussian.absorb_density,
        gaussian.tilt,
        gaussian.stein,
        orthant.orthant,
        orthant.bivariate_link,
        transforms.characteristic_function,
        transforms.generating_function,
        latent.latent_variable,
        latent.latent_integral,
    ),
    each=(
        nesting.one_law_first,
        sums.separate,
        logistic.partial_fractions,
        logistic.reflect,
        logistic.align,
        antiderivative.antiderivative,
        antiderivative.power_of_line,
    ),
    last=(sums.close_what_closes, existence.pole, existence.heavy_tail),
)
