"""Shortens a result, with a few rewritings whose cost is bounded. The shortest candidate wins."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import combinations, permutations

import sympy
from sympy import Add, Expr, Mul, S, exp

from marginalize.rules.simplification.algebraic import Algebra, is_algebraic, size
from marginalize.rules.simplification.inverses import without_inverses
from marginalize.rules.terms import merge_exponentials
from marginalize.symbolic.building import Held, exponential, power
from marginalize.symbolic.functions import Phi, expit
from marginalize.symbolic.nodes.binding import Node
from marginalize.symbolic.nodes.expectation import Expectation

_MAX_TERMS = 300  # of a sum to collect
_MAX_PAIRED = 12  # terms among which exponentials are paired

Sums = dict[tuple[Expr, Expr], Expr]  # (exponent, product of other functions) to the algebraic coefficient


def tidy(expr: Expr) -> Expr:
    return Tidier().tidy(expr)


class Tidier:
    """Tidies any number of expressions within one allowance of effort."""

    def __init__(self) -> None:
        self._algebra = Algebra()
        self._done: dict[Expr, Expr] = {}

    def tidy(self, expr: Expr) -> Expr:
        if not expr.args or isinstance(expr, Node | Held) or not isinstance(expr, Expr):
            return expr
        if expr not in self._done:
            if is_algebraic(expr):
                short = self._algebra.shorten(expr)
            elif isinstance(expr, sympy.Piecewise):
                short = sympy.Piecewise(*((self.tidy(value), case) for value, case in expr.args))
            elif (
                expr.is_Add and len({_cases_of(term) for term in expr.args}) == 1 and _cases_of(expr.args[0])
            ):
                short = self.tidy(sympy.piecewise_fold(expr))
            elif expr.is_Add or expr.is_Mul:
                short = self._collected(expr)
            else:
                short = self._from_parts(expr)
            self._done[expr] = without_inverses(short)
        return self._done[expr]

    def _from_parts(self, expr: Expr) -> Expr:
        args = tuple(map(self.tidy, expr.args))
        if isinstance(expr, exp):
            return _exp(*args)
        return expr if args == expr.args else power(*args) if expr.is_Pow else expr.func(*args)

    def _one_exponential(self, product: Expr) -> Expr:
        if not product.is_Mul:
            return product
        exponent, rest = merge_exponentials(product.args)
        algebraic, special = sympy.sift(rest, is_algebraic, binary=True)
        return Mul(self._algebra.shorten(Mul(*algebraic)), _exp(self.tidy(exponent)), *special)

    def _collected(self, expr: Expr) -> Expr:
        plain = self._one_exponential(self._from_parts(expr))
        if not any(factor.is_Add and not is_algebraic(factor) for factor in Mul.make_args(plain)):
            return plain
        candidates = [plain]
        for source in dict.fromkeys([plain, _one_tail(plain)]):
            if (terms := _terms(source)) is not None and self._algebra.spend(len(terms)):
                candidates.append(self._grouped(terms))
        best = min(reversed(candidates), key=size)
        divisors = (f.base for f in best.atoms(sympy.Pow) if f.exp.is_negative and f.base.is_Add)
        may_cancel = _is_quotient(best) or any(divisor.has(exp) for divisor in divisors)
        if may_cancel and not best.has(Expectation):
            # A quotient is left as defined unless nearly all of it cancels.
            limit = (0.4 if _is_quotient(best) else 0.8) * size(best)
            shorter = map(self._one_exponential, self._algebra.rational_forms(_one_tail(best)))
            best = min([best, *(form for form in shorter if size(form) < limit)], key=size)
        return best

    def _grouped(self, terms: list[tuple[Expr, Expr]]) -> Expr:
        gathered = defaultdict(list)
        for coefficient, product in terms:
            exponent, rest = merge_exponentials(Mul.make_args(product))
            algebraic, special = sympy.sift(rest, is_algebraic, binary=True)
            gathered[self.tidy(exponent), Mul(*special)].append(Mul(coefficient, *algebraic))
        sums = {
            key: total
            for key, parts in gathered.items()
            if (total := self._algebra.shorten(Add(*parts))) != 0
        }
        paired = (
            [*_complements(sums), *_hyperbolic(sums), *_differences(sums)] if len(sums) < _MAX_PAIRED else []
        )
        single = (Mul(weight, _exp(exponent), special) for (exponent, special), weight in sums.items())
        return _common_factor(Add(*paired, *single))


def _cases_of(term: Expr) -> tuple[Expr, ...]:
    return tuple(case for _, case in term.args) if isinstance(term, sympy.Piecewise) else ()


def _exp(exponent: Expr) -> Expr:
    """exp(exponent), with each term x log(a) as the power a**x."""
    if not exponent.has(sympy.log):
        return exponential(exponent)
    powers, rest = [], []
    for term in Add.make_args(sympy.expand_mul(exponent, deep=False)):
        logs, others = sympy.sift(Mul.make_args(term), lambda factor: factor.has(sympy.log), binary=True)
        if len(logs) == 1 and isinstance(logs[0], sympy.log):
            powers.append(power(logs[0].args[0], Mul(*others)))
        else:
            rest.append(term)
    return Mul(*powers, exponential(Add(*rest)))


def _one_tail(expr: Expr) -> Expr:
    """Where both F(z) and F(-z) appear, write one through the other."""
    links = set() if expr.has(Expectation) else expr.atoms(Phi, expit)
    mirrored = {link: link.func(-link.args[0]) for link in links if link.args[0].could_extract_minus_sign()}
    return expr.xreplace({link: 1 - mirror for link, mirror in mirrored.items() if mirror in links})


def _is_quotient(expr: Expr) -> bool:
    """A sum of functions over a function, such as an ICC, which reads best as one fraction."""
    special = [factor for factor in expr.args if not is_algebraic(factor)] if expr.is_Mul else []
    return any(f.is_Add for f in special) and any(
        f.is_Pow and f.exp.is_Integer and f.exp < 0 for f in special
    )


def _terms(expr: Expr) -> list[tuple[Expr, Expr]] | None:
    """(algebraic coefficient, product of functions) pairs, multiplying out only sums that hold functions."""
    if is_algebraic(expr):
        return [(expr, S.One)]
    if not (expr.is_Add or expr.is_Mul) or _is_quotient(expr):
        return [(S.One, expr)]
    total: list[tuple[Expr, Expr]] = [] if expr.is_Add else [(S.One, S.One)]
    for arg in expr.args:
        if (terms := _terms(arg)) is None:
            return None
        if (len(total) + len(terms) if expr.is_Add else len(total) * len(terms)) > _MAX_TERMS:
            return None
        total = total + terms if expr.is_Add else [(a * b, f * g) for a, f in total for b, g in terms]
    return total


# Each of these takes the pairs that it joins out of `sums`. The joined forms also do not cancel.


def _complements(sums: Sums) -> Iterator[Expr]:
    """c - c F(z) is c F(-z)."""
    for exponent, special in list(sums):
        for link in (factor for factor in Mul.make_args(special) if isinstance(factor, Phi | expit)):
            whole = exponent, special / link
            if (exponent, special) in sums and sums.get(whole) == -sums[exponent, special]:
                del sums[exponent, special]
                yield Mul(sums.pop(whole), _exp(exponent), whole[1], link.func(-link.args[0]))


def _hyperbolic(sums: Sums) -> Iterator[Expr]:
    """c exp(m + d) ± c exp(m - d) is 2 c exp(m) times cosh(d) or sinh(d)."""
    for first, second in combinations(list(sums), 2):
        if first[1] == second[1] and first in sums and sums.get(second) in (sums[first], -sums[first]):
            shared = Add(*(set(Add.make_args(first[0])) & set(Add.make_args(second[0]))))
            if (angle := first[0] - shared) == shared - second[0]:
                function = sympy.cosh if sums[first] == sums.pop(second) else sympy.sinh
                yield Mul(2, sums.pop(first), first[1], _exp(shared), function(angle))


def _differences(sums: Sums) -> Iterator[Expr]:
    """c d exp(a) - c exp(b) is c exp(b) (d exp(a - b) - 1)."""
    pairs = [
        (gap, first, second)
        for first, second in permutations(sums, 2)
        if first[1] == second[1] and sums[second] in (-sums[first], -1) and 0 not in (first[0], second[0])
        if not (gap := first[0] - second[0]).could_extract_minus_sign() and size(gap) <= size(first[0])
    ]
    for gap, first, second in sorted(pairs, key=lambda pair: size(pair[0])):
        if first in sums and second in sums:
            c = -sums.pop(second)
            yield Mul(c, first[1], _exp(second[0]), sums.pop(first) / c * exponential(gap) - 1)


def _common_factor(total: Expr) -> Expr:
    if not total.is_Add:
        return total
    shared = set.intersection(*(set(Mul.make_args(term)) for term in total.args))
    factor = Mul(*(part for part in shared if not part.is_Rational))
    if factor == 1:
        return total
    if len(numbers := {abs(term.as_coeff_Mul()[0]) for term in total.args}) == 1:
        factor *= numbers.pop()
    return min(total, Mul(factor, Add(*(term / factor for term in total.args))), key=size)
