"""Links: how the predictor eta gives the linked value mu."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import sympy
from sympy import Expr, Heaviside, S, Symbol, atan, exp, log, oo, pi, sqrt

from marginalize.errors import ModelError, unknown
from marginalize.symbolic.building import SYMPY_LOCK, names_in, power, substitute, symbol
from marginalize.symbolic.expressions import declared_symbols, is_sequence, items_of, to_expr
from marginalize.symbolic.functions import Phi, expit

Range = tuple[Expr, Expr]
REAL, POSITIVE, UNIT = (-oo, oo), (S.Zero, oo), (S.Zero, S.One)
OWN_LINK = "custom"
ETA, MU = symbol("eta"), symbol("mu")
_REST = symbol("1 - mu")  # in a forward function, so that a complement known to full accuracy can be used


def read_range(value: Any) -> Range:
    """A pair (low, high) of numbers, where None or an infinity leaves that side open."""
    ends = items_of(value) if is_sequence(value) else []
    if len(ends) == 2:
        low, high = (
            side * oo if str(end).lower().lstrip("+-") in ("none", "inf", "oo") else to_expr(end)
            for side, end in zip((-1, 1), ends, strict=True)
        )
        if low.is_number and high.is_number and low < high:
            return low, high
    raise ModelError(f"a range is a pair of numbers (low, high) with low below high, not {str(value)[:60]}")


def spelling(name: str) -> str:
    """A name without its case and separators, so that R's `inverse.gaussian` is `InverseGaussian`."""
    return re.sub(r"[\s._-]", "", name).lower()


@dataclass(frozen=True, init=False, repr=False)
class Link:
    """Link(inverse, *, forward, name, range, increasing, complement, latent_variance).

    `inverse` is the mean as an expression in `eta`; any other name in it is a parameter of the model. The
    rest is optional: `forward`, in `mu`, serves quantities on the link scale; `range` holds the values of
    `inverse`; `increasing` says that it rises on the whole line, where SymPy cannot tell; `complement` is 1 -
    `inverse` in a form that does not cancel; `latent_variance` is that of the error whose distribution
    function it is.
    """

    name: str
    formula: Expr
    forward_formula: Expr | None
    complement_formula: Expr
    range: Range
    increasing: bool
    latent_variance: Expr | None
    declared: Mapping[str, Symbol] = field(compare=False)

    def __init__(
        self,
        inverse: Any,
        *,
        forward: Any = None,
        name: str | None = None,
        range: Any = None,
        increasing: bool | None = None,
        complement: Any = None,
        latent_variance: Any = None,
    ) -> None:
        formula = to_expr(inverse)
        if ETA not in formula.free_symbols:
            raise ModelError(f"an inverse link is an expression in eta, like 'expit(eta)^2', not {formula}")
        if forward is not None and not (forward := to_expr(forward)).has(MU, _REST):
            raise ModelError(f"a forward link is an expression in mu, like 'log(mu)', not {forward}")
        with SYMPY_LOCK:
            evident = POSITIVE if formula.is_nonnegative else REAL
            vars(self).update(
                name=name or OWN_LINK,
                formula=formula,
                forward_formula=forward,
                complement_formula=1 - formula if complement is None else to_expr(complement),
                range=evident if range is None else read_range(range),
                increasing=bool(formula.diff(ETA).is_positive) if increasing is None else increasing,
                latent_variance=None if latent_variance is None else to_expr(latent_variance),
                declared={n: own for n, own in declared_symbols(inverse).items() if n != ETA.name},
            )

    def __repr__(self) -> str:
        return f"Link({self.name}: mu = {self.formula})"

    @property
    def names(self) -> frozenset[str]:
        """The link's own parameters."""
        return names_in(self.formula) - {ETA.name}

    def inverse(self, eta: Expr) -> Expr:
        return substitute(self.formula, {ETA.name: eta})

    def complement(self, eta: Expr) -> Expr:
        """1 - inverse(eta)."""
        return substitute(self.complement_formula, {ETA.name: eta})

    def forward(self, mu: Expr, complement: Expr | None = None) -> Expr:
        """The link function itself. `complement` is 1 - mu, where the caller has a better form of it."""
        if self.forward_formula is None:
            raise ModelError("the link scale needs the link function: give it as Link(..., forward=...)")
        rest = 1 - mu if complement is None else complement
        return substitute(self.forward_formula, {MU.name: mu, _REST.name: rest})

    @property
    def is_symmetric(self) -> bool:
        """Whether inverse(-eta) = 1 - inverse(eta)."""
        return self.inverse(-ETA) == self.complement_formula

    def substituted(self, values: Mapping[str, Expr]) -> "Link":
        values = {name: value for name, value in values.items() if name in self.names}
        if not values:
            return self
        if reserved := names_in(*values.values()) & {ETA.name, MU.name}:
            raise ModelError(f"a parameter of a link cannot be named {min(reserved)}")
        if self.name.startswith("power(") and self.formula.as_base_exp()[0] == ETA:
            return power_link(substitute(1 / self.formula.exp, values))
        forward, latent = (
            None if part is None else substitute(part, values)
            for part in (self.forward_formula, self.latent_variance)
        )
        return Link(
            substitute(self.formula, values),
            forward=forward,
            name=self.name,
            range=self.range,
            increasing=self.increasing or None,
            complement=substitute(self.complement_formula, values),
            latent_variance=latent,
        )

    def outside(self, eta: Expr, allowed: Range) -> Expr:
        """1 where `eta` gives a value that is not a real number within `allowed`, else 0."""
        low, high = allowed
        base, exponent = self.formula.as_base_exp()
        if base == ETA and exponent != 1 and low in (0, -oo):
            # A power of eta is not monotone, and for negative eta it is positive, negative or not real.
            mirrored = exponent.is_even or (exponent.is_odd and low < 0)
            total = S.Zero if mirrored else Heaviside(-eta, 0)
            if high < oo:
                beyond = Heaviside(sympy.sign(exponent) * (abs(eta) - power(high, 1 / exponent)), 0)
                total += beyond if exponent.is_even else beyond * Heaviside(eta, 0)
            return total
        invertible = self.increasing and self.forward_formula is not None

        def excess(bound: Expr) -> Expr:
            return eta - self.forward(bound) if invertible else self.inverse(eta) - bound

        below = Heaviside(-excess(low), 0) if low > self.range[0] else S.Zero
        return below + (Heaviside(excess(high), 0) if high < self.range[1] else S.Zero)


@dataclass(frozen=True)
class Linked:
    """A predictor seen through a link: what a family needs to know of one observation."""

    link: Link
    eta: Expr

    @property
    def mu(self) -> Expr:
        return self.link.inverse(self.eta)

    @property
    def complement(self) -> Expr:
        return self.link.complement(self.eta)

    def at(self, eta: Expr) -> "Linked":
        return replace(self, eta=eta)


def power_link(exponent: Any, name: str | None = None) -> Link:
    """The link eta = mu**exponent; as in R, the exponent 0 means the logarithm."""
    exponent = to_expr(exponent)
    if exponent in (0, 1):
        return LINKS["identity" if exponent else "log"]
    if reserved := names_in(exponent) & {ETA.name, MU.name}:
        raise ModelError(f"a parameter of a link cannot be named {min(reserved)}")
    return Link(ETA ** (1 / exponent), forward=MU**exponent, name=name or f"power({exponent})")


def _distribution(name: str, cdf: Expr, complement: Expr, quantile: Expr, variance: Expr | None) -> Link:
    """The link whose inverse is the distribution function of a latent error."""
    return Link(
        cdf,
        forward=quantile,
        name=name,
        range=UNIT,
        increasing=True,
        complement=complement,
        latent_variance=variance,
    )


LINKS = {
    link.name: link
    for link in (
        Link(ETA, forward=MU, name="identity"),
        Link(exp(ETA), forward=log(MU), name="log"),
        _distribution("logit", expit(ETA), expit(-ETA), log(MU / _REST), pi**2 / 3),
        _distribution("probit", Phi(ETA), Phi(-ETA), sqrt(2) * sympy.erfinv(2 * MU - 1), S.One),
        _distribution("cloglog", 1 - exp(-exp(ETA)), exp(-exp(ETA)), log(-log(_REST)), pi**2 / 6),
        _distribution("loglog", exp(-exp(-ETA)), 1 - exp(-exp(-ETA)), -log(-log(MU)), pi**2 / 6),
        _distribution("cauchit", S.Half + atan(ETA) / pi, S.Half - atan(ETA) / pi, -sympy.cot(pi * MU), None),
        Link(log(1 + exp(ETA)), forward=log(exp(MU) - 1), name="softplus", range=POSITIVE),
        power_link(S.Half, "sqrt"),
        power_link(-1, "inverse"),
        power_link(-2, "1/mu^2"),
    )
}
_ALIASES = {"logistic": "logit", "inversesquared": "1/mu^2", "1/mu**2": "1/mu^2", "reciprocal": "inverse"}
# R prints power(1/3) as mu^0.333.
_POWER = re.compile(r"power\s*\((?P<exponent>.+)\)|mu\s*(?:\^|\*\*)(?P<raised>.+)", re.IGNORECASE)


def read_link(link: Any) -> Link:
    """A `Link`, or the one with this name."""
    if isinstance(link, Link):
        return link
    if not isinstance(link, str):
        raise ModelError(f"a link is a name such as 'logit', or a Link, not {str(link)[:60]!r}")
    if match := _POWER.fullmatch(link.strip()):
        return power_link(match["exponent"] or match["raised"])
    name = _ALIASES.get(spelling(link), spelling(link))
    if name not in LINKS:
        raise unknown("link", link, [*LINKS, "power(p)"])
    return LINKS[name]
