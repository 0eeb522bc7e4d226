"""Finding named quantities inside later expressions.

SymPy spreads a named sum over the sum around it, so that eta + v/2 arrives as -0.22 + 0.7 x + 0.08 x^2.
A sum S is rewritten as k * name + (S - k * value), an identity for any k: the search decides only how the
result looks, never what it equals.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import sympy
from sympy import Add, Basic, Expr, Mul, Rational, S, Symbol

from marginalize.render.arranging import in_order
from marginalize.symbolic.building import apply, names_in
from marginalize.symbolic.laws import Law

Terms = dict[Expr, Rational]  # the coefficient of each monomial
_MAX_TERMS = 200  # larger sums are not multiplied out
_MAX_NAMES_IN_SUM = 4
_OPENINGS = 3  # the best first names that are followed up; after those, only the best next one


def _terms(expr: Expr) -> Terms:
    """The sum with its products of sums multiplied out, but not its powers or the arguments of functions."""
    found: Terms = {}
    for term in Add.make_args(expr):
        products = [S.One]
        for factor in Mul.make_args(term):
            parts = [c * m for m, c in _terms(factor).items()] if factor.is_Add else [factor]
            parts = parts if len(parts) * len(products) <= _MAX_TERMS else [factor]
            products = [product * part for product in products for part in parts]
        for product in products:
            number, monomial = product.as_coeff_Mul(rational=True)
            found[monomial] = found.get(monomial, S.Zero) + number
    return {monomial: number for monomial, number in found.items() if number}


def _is_simple(number: Rational) -> bool:
    return abs(number.p) <= 4 and number.q in (1, 2, 4)


@dataclass(frozen=True)
class Recogniser:
    """Writes expressions in terms of the symbols in `values`."""

    values: Mapping[Symbol, Expr]
    _seen: dict[Basic, Basic] = field(default_factory=dict)

    def __call__(self, node: Basic) -> Basic:
        if not node.args:
            return node
        if node not in self._seen:
            self._seen[node] = self._rewrite(node)
        return self._seen[node]

    def _rewrite(self, node: Basic) -> Basic:
        for name, value in self.values.items():
            if node == value:
                return name
        if node.is_Add and (named := self._name_in_sum(node)) is not None:
            return Add(*(self._inside(term) for term in Add.make_args(named)))
        if node.is_Pow and node.base.is_Pow and node.base.exp == -1 and node.exp.as_coeff_Mul()[0] < 0:
            return self(node.base.base**-node.exp)  # (1/k)^(-k), as in a gamma density
        if node.is_Mul:
            exponentials = [factor for factor in node.args if isinstance(factor, sympy.exp)]
            if len(exponentials) > 1:
                joined = self(Add(*(factor.args[0] for factor in exponentials)))
                others = (self(factor) for factor in node.args if factor not in exponentials)
                return Mul(*others, sympy.exp(joined))
        return self._inside(node)

    def _inside(self, node: Basic) -> Basic:
        args = [self(arg) for arg in node.args]
        if args == list(node.args):
            return node
        if node.is_Pow and args[0].is_Add and args[0] != node.base and args[1].is_Rational:
            scale, base = args[0].primitive()
            if all(_is_simple(term.as_coeff_Mul()[0]) for term in base.args) and not _is_simple(scale):
                return apply(sympy.Pow, scale, args[1]) * base ** args[1]
        if isinstance(node, sympy.Derivative):
            return sympy.Derivative(args[0], *node.variables)
        if node.is_Relational:
            return node.func(*args, evaluate=False)
        return node.func(*args) if isinstance(node, Law) else apply(node.func, *args)

    def _name_in_sum(self, total: Add) -> Expr | None:
        """The shortest way to write the sum with names, if that is shorter than without."""
        present = names_in(total)
        sums = {
            name: terms
            for name, value in self.values.items()
            if names_in(value) <= present and len(terms := _terms(value)) > 1
        }
        if not sums:
            return None
        starts = [dict(total.as_coefficients_dict()), _terms(total)]
        best, lowest = None, _cost({}, starts[0])
        for start in starts[: 1 + (starts[0] != starts[1])]:
            for named, rest in _splits(start, sums, {}):
                if (cost := _cost(named, rest)) < lowest:
                    best, lowest = {**rest, **named}, cost
        return None if best is None else Add(*(number * monomial for monomial, number in best.items()))


def _splits(rest: Terms, sums: Mapping[Symbol, Terms], named: Terms) -> Iterator[tuple[Terms, Terms]]:
    """Ways to take multiples of named sums out of `rest`: the multiples of the names, and what is left."""
    if len(named) == _MAX_NAMES_IN_SUM:
        return
    found = []
    for name, terms in sums.items():
        varying = in_order(monomial for monomial in terms if monomial != 1)
        for multiplier in _multipliers(rest, terms, varying):
            left = dict(rest)
            for monomial, number in terms.items():
                scale, product = (multiplier * number * monomial).as_coeff_Mul(rational=True)
                left[product] = left.get(product, S.Zero) - scale
            scale, product = (multiplier * name).as_coeff_Mul(rational=True)
            if product not in named:
                found.append(({**named, product: scale}, {m: c for m, c in left.items() if c}))
    found.sort(key=lambda split: _cost(*split))
    for taken, left in found[: 1 if named else _OPENINGS]:
        yield taken, left
        yield from _splits(left, sums, taken)


def _multipliers(rest: Terms, terms: Terms, varying: list[Expr]) -> Iterator[Expr]:
    """Each k such that `rest` has the varying monomials of k * terms, one of them with its coefficient."""
    for monomial in in_order(rest):
        factor = monomial / varying[0]
        if sympy.denom(factor).free_symbols - sympy.denom(monomial).free_symbols:
            continue
        if all(factor * other in rest for other in varying):
            ratios = dict.fromkeys(rest[factor * other] / terms[other] for other in varying)
            yield from (ratio * factor for ratio in ratios)


def _cost(named: Terms, rest: Terms) -> float:
    """Roughly the number of things to read. An odd multiple of a name is most likely a coincidence."""
    constant = [rest[S.One]] if S.One in rest else []
    cost = sum(1.0 + 0.6 * len(monomial.free_symbols) for monomial in rest)
    cost += sum(0.9 + 0.6 * (len(monomial.free_symbols) - 1) for monomial in named)
    odd = [number for number in named.values() if not _is_simple(number)]
    # One common scale is no coincidence: 34 + 4 x^2 is 25 (1 + v).
    scaled = (
        odd and rest.keys() <= {S.One} and all(_is_simple(n / odd[0]) for n in [*named.values(), *constant])
    )
    return cost + (0.2 if scaled else 2.0 * len(odd))
