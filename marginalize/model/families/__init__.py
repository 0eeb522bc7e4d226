"""The families: laws of a response, given the effects.

>>> import marginalize as mg
>>> family = mg.families.NegativeBinomial(size=2)
>>> mg.GLMM("b", link="log", family=family, random=mg.Normal("b", sd=1)).family
NegativeBinomial(size=2)
"""

from typing import Any

from marginalize.errors import ModelError, unknown
from marginalize.model.families.base import Family
from marginalize.model.families.categories import Bernoulli, BetaBinomial, Binomial, Ordinal
from marginalize.model.families.continuous import Beta, Gamma, Gaussian, InverseGaussian, LogNormal, Tweedie
from marginalize.model.families.counts import (
    LinearNegativeBinomial,
    NegativeBinomial,
    Poisson,
    TruncatedLinearNegativeBinomial,
    TruncatedNegativeBinomial,
    TruncatedPoisson,
)
from marginalize.model.families.custom import Custom
from marginalize.model.links import spelling

__all__ = [
    "Bernoulli",
    "Beta",
    "BetaBinomial",
    "Binomial",
    "Custom",
    "Family",
    "Gamma",
    "Gaussian",
    "InverseGaussian",
    "LinearNegativeBinomial",
    "LogNormal",
    "NegativeBinomial",
    "Ordinal",
    "Poisson",
    "TruncatedLinearNegativeBinomial",
    "TruncatedNegativeBinomial",
    "TruncatedPoisson",
    "Tweedie",
    "named",
]

FAMILIES: dict[str, type[Family]] = {
    title: globals()[title] for title in __all__ if title not in ("Family", "named")
}
_BY_SPELLING = {
    spelling(name): family
    for title, family in FAMILIES.items()
    for name in (title, family.name, *family.aliases)
}


def named(name: str, /, **parameters: Any) -> Family:
    """The family of this name, ours or R's, in any case. A parameter left out becomes a symbol.

    `parameters` go by keyword.

    >>> import marginalize as mg
    >>> mg.families.named("nbinom2")
    NegativeBinomial(size=size)
    """
    if not isinstance(name, str):
        raise ModelError(f"a family is a name such as 'poisson', or one of families, not {str(name)[:60]!r}")
    if (family := _BY_SPELLING.get(spelling(name))) is None:
        raise unknown("family", name, FAMILIES)
    symbolic = () if family in (Ordinal, Custom) else family.keywords
    return family(**{**{keyword: keyword for keyword in symbolic}, **family.defaults, **parameters})
