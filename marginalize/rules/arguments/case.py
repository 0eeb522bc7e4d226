"""What an argument works from, and the pieces that several of them share."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from sympy import Expr, Heaviside, Max, Min, Mul, S, Symbol, sqrt

from marginalize.symbolic.building import apply, substitute, symbol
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
    low, high = law.support
    kept = list(Mul.make_args(Mul(*factors)))
    for step in (factor for factor in kept if isinstance(factor, Heaviside)):
        form = linear(step.args[0], law.effects)
        if form and (form.slope.is_nonnegative or form.slope.is_nonpositive):
            cut = apply(Max, low, apply(Min, high, -form.intercept / form.slope))
            ends = (cut, high) if form.slope.is_nonnegative else (low, cut)
            return Integral(Mul(*(factor for factor in kept if factor != step)), *ends, law)
    return Integral(Mul(*kept), low, high, law)
