"""What an argument works from, and the pieces that several of them share."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from sympy import Expr, Heaviside, Mul, S, Symbol, sqrt

from marginalize.symbolic.building import substitute, symbol
from marginalize.symbolic.laws import Law, Normal
from marginalize.symbolic.nodes.binding import fresh_name
from marginalize.symbolic.nodes.expectation import Expectation
from marginalize.symbolic.nodes.shown import Integral
from marginalize.symbolic.polynomials import linear
from marginalize.symbolic.record import ArgumentLine, Definition

Lines = Iterator[ArgumentLine]


@dataclass(frozen=True)
class Case:
    """One use of a rule, which turned `node` into `value` because of `reason`."""

    node: Expectation
    value: Expr
    reason: str
    taken: frozenset[str]

    def new(self, stem: str, count: int = 1) -> list[Symbol]:
        """Variables that mean nothing yet: the stem alone for one, and numbered for several."""
        names: list[str] = []
        for _ in range(count):
            names.append(fresh_name(stem, [*self.taken, *names, *[stem] * (count > 1)]))
        return list(map(symbol, names))

    @property
    def variable(self) -> Symbol:
        """A variable of integration."""
        return self.new(next((stem for stem in "wrs" if stem not in self.taken), "w"))[0]

    def hence(self, reason: str = "") -> ArgumentLine:
        """The last line."""
        return ArgumentLine(self.value, reason or self.reason)


Argument = Callable[[Case], Lines]  # one that does not apply yields nothing


def standard_normal(variable: Symbol) -> Normal:
    return Normal.of([variable], [S.Zero], [[S.One]])


def standardised(case: Case) -> tuple[Expr, Normal, Definition] | None:
    """For one normal effect: the integrand in a standard normal variable, its law, and the change made."""
    law, (effect, *others) = case.node.laws[0], case.node.effects
    if others or not isinstance(law, Normal):
        return None
    path = law.centre[0] + sqrt(law.matrix[0][0]) * case.variable
    integrand = substitute(case.node.integrand, {effect.name: path})
    return integrand, standard_normal(case.variable), Definition(effect.name, path, "")


def integral(factors: Iterable[Expr], law: Law) -> Expr:
    """The integral of a product over the law's support. A step in it becomes an end, where that is plain."""
    ends, kept = list(law.support), []
    for factor in Mul.make_args(Mul(*factors)):
        form = linear(factor.args[0], law.effects) if isinstance(factor, Heaviside) else None
        if form and (form.slope.is_nonnegative or form.slope.is_nonpositive):
            side = int(not form.slope.is_nonnegative)
            if ends[side].is_infinite and law.support[1 - side].is_infinite and ends[1 - side].is_infinite:
                ends[side] = -form.intercept / form.slope
                continue
        kept.append(factor)
    return Integral(Mul(*kept), *ends, law)
