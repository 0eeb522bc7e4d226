"""The one table of functions."""

from collections.abc import Callable
from dataclasses import dataclass

import sympy
from sympy import Expr, S, pi

from marginalize.symbolic.functions.base import OwenT, Phi, Phi2, expit, phi
from marginalize.symbolic.functions.distributions import E1, pbeta, pgamma, pt, qnorm, uppergamma
from marginalize.symbolic.intervals import NONNEGATIVE, POSITIVE, REALS, UNIT, Interval


@dataclass(frozen=True)
class Facts:
    """What the rules and back ends may take for granted of a function, and its other names in text."""

    aliases: tuple[str, ...] = ()
    domain: Interval | None = None  # of its arguments, on which it is real and finite
    range: Interval = REALS  # holds its values wherever it is real
    rises: bool = False  # strictly, from one end of its range to the other
    keeps_sign: bool = False  # it has the sign of its argument
    positive: tuple[int, ...] = ()  # the arguments, such as shapes, whose domain is the positive numbers

    @property
    def is_total(self) -> bool:
        """Whether it is real and finite at all real arguments."""
        return self.domain == REALS and not self.positive

    @property
    def bounded(self) -> bool:
        return self.range.is_bounded and self.domain in (REALS, None)

    @property
    def nonnegative(self) -> bool:
        return self.range.is_nonnegative


_WAVE, _OPEN = Interval.closed(-S.One, S.One), Interval(-S.One, S.One)
_CHANCE = Interval.closed(S.Zero, S.One)

# Every function that an expression may hold, beside sums, products and powers. A back end that has no row
# for one of them refuses it by name.
FUNCTIONS: dict[type[Expr], Facts] = {
    Phi: Facts(("pnorm",), REALS, UNIT, rises=True),
    phi: Facts(("dnorm",), REALS, Interval(S.Zero, S.Half)),
    expit: Facts(("plogis",), REALS, UNIT, rises=True),
    OwenT: Facts((), REALS, Interval(-S.One / 4, S.One / 4)),
    Phi2: Facts(range=_CHANCE),
    qnorm: Facts((), UNIT, rises=True),
    pgamma: Facts((), REALS, _CHANCE, positive=(1,)),
    pbeta: Facts((), REALS, _CHANCE, positive=(1, 2)),
    pt: Facts((), REALS, UNIT, positive=(1,)),
    uppergamma: Facts((), REALS, POSITIVE, positive=(1,)),
    E1: Facts((), POSITIVE, POSITIVE),
    sympy.exp: Facts((), REALS, POSITIVE, rises=True),
    sympy.log: Facts(("ln",), POSITIVE, rises=True),
    sympy.Abs: Facts(("abs",), REALS, NONNEGATIVE),
    sympy.sign: Facts((), REALS, _WAVE, keeps_sign=True),
    sympy.Heaviside: Facts((), REALS, _WAVE),
    sympy.Max: Facts(("max",), REALS),
    sympy.Min: Facts(("min",), REALS),
    sympy.Piecewise: Facts(),
    sympy.sin: Facts((), REALS, _WAVE),
    sympy.cos: Facts((), REALS, _WAVE),
    sympy.tan: Facts(),
    sympy.cot: Facts(),
    sympy.asin: Facts((), _WAVE, Interval.closed(-pi / 2, pi / 2), rises=True, keeps_sign=True),
    sympy.acos: Facts((), _WAVE, Interval.closed(S.Zero, pi)),
    sympy.atan: Facts((), REALS, Interval(-pi / 2, pi / 2), rises=True, keeps_sign=True),
    sympy.sinh: Facts((), REALS, rises=True, keeps_sign=True),
    sympy.cosh: Facts((), REALS, Interval.closed(S.One, S.Infinity)),
    sympy.tanh: Facts((), REALS, _OPEN, rises=True, keeps_sign=True),
    sympy.asinh: Facts((), REALS, rises=True, keeps_sign=True),
    sympy.atanh: Facts((), _OPEN, rises=True),
    sympy.erf: Facts((), REALS, _OPEN, rises=True, keeps_sign=True),
    sympy.erfc: Facts((), REALS, Interval(S.Zero, S(2))),
    sympy.erfinv: Facts((), _OPEN, rises=True),
    sympy.gamma: Facts((), POSITIVE),
    sympy.loggamma: Facts(("lgamma",), POSITIVE),
    sympy.polygamma: Facts(),
    sympy.factorial: Facts((), Interval(-S.One)),
    sympy.binomial: Facts((), NONNEGATIVE),
    sympy.beta: Facts((), POSITIVE),
    sympy.zeta: Facts((), Interval(S.One)),
    sympy.besselk: Facts((), REALS, POSITIVE, positive=(1,)),
    sympy.hyper: Facts(),
}
SUPPORTED = tuple(FUNCTIONS)

_PAIRS = [
    (sympy.exp, sympy.log),
    (Phi, qnorm),
    (sympy.sinh, sympy.asinh),
    (sympy.tanh, sympy.atanh),
    (sympy.erf, sympy.erfinv),
]
# Of strictly monotone functions, on their ranges.
INVERSES: dict[type, Callable[[Expr], Expr]] = {
    **dict(_PAIRS),
    **{inverse: function for function, inverse in _PAIRS},
    expit: lambda p: sympy.log(p / (1 - p)),
    sympy.erfc: lambda y: -qnorm(y / 2) / sympy.sqrt(2),
    sympy.atan: sympy.tan,
    sympy.asin: sympy.sin,
}
