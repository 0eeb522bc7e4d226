"""The coefficients of a series: polynomials in the functions that they hold, so that like terms cancel."""

from collections.abc import Collection
from math import prod
from typing import Any

import sympy
from sympy import Add, Dummy, Expr, Mul, S
from sympy.polys.rings import PolyRing

from marginalize.symbolic.building import names_in
from marginalize.symbolic.functions import Phi, expit, qnorm

Coefficient = Any  # an element of SymPy's sparse ring, whose exponents may be negative
_MAX_FACTORED = 300  # terms


class OutOfGenerators(Exception):
    """The ring has a fixed size, and a larger one is needed."""


class Coefficients:
    """Each generator of the ring stands for a function, a root or a sum that something is divided by."""

    def __init__(self, size: int) -> None:
        self._ring = PolyRing([f"g{i}" for i in range(size)], sympy.QQ)
        self.zero, self.one = self._ring.zero, self._ring.one
        self._forms: list[Expr] = []  # what each generator is, in the dummies
        self._dummies: dict[Expr, Dummy] = {}  # for each part that algebra does not look into
        self._read: dict[Expr, Coefficient] = {}

    def of(self, expr: Any) -> Coefficient:
        if (expr := S(expr)) not in self._read:
            self._read[expr] = self._converted(expr)
        return self._read[expr]

    def _converted(self, expr: Expr) -> Coefficient:
        if expr.is_Rational:
            return self._ring(sympy.QQ(expr.p, expr.q))
        if expr.is_Add:
            return self._ring.add(*map(self.of, expr.args))
        if expr.is_Mul:
            return self._ring.mul(*map(self.of, expr.args))
        if expr.is_Pow and expr.exp.is_Integer:
            return self._power(self.of(expr.base), int(expr.exp))
        if expr.is_Pow and expr.exp.is_Rational:
            root = self._form(self.of(expr.base)) ** (S.One / expr.exp.q)
            return self._power(self._generator(root), expr.exp.p)
        if isinstance(expr, sympy.exp):
            terms = Add.make_args(sympy.expand_mul(expr.args[0], deep=False))
            return self._ring.mul(*(self._exponential(*term.as_coeff_Mul()) for term in terms))
        if isinstance(expr, Phi | expit):
            z = expr.args[0]
            if z.could_extract_minus_sign():
                return self.one - self.of(expr.func(-z))
            if isinstance(z, qnorm if isinstance(expr, Phi) else sympy.log):
                w = z.args[0]
                return self.of(w if isinstance(expr, Phi) else sympy.cancel(w / (1 + w)))
        return self._generator(self._dummy(expr))

    def _exponential(self, number: Expr, x: Expr) -> Coefficient:
        """Of exp(x) and exp(-x), the one that is met first is the generator."""
        rising, falling = (sympy.exp(own, evaluate=False) for own in (x, -x))
        falls = falling in self._dummies or (number < 0 and rising not in self._dummies)
        root = self._dummy(falling if falls else rising, is_positive=True) ** (S.One / number.q)
        return self._power(self._generator(root), -number.p if falls else number.p)

    def _dummy(self, part: Expr, is_positive: bool = False) -> Dummy:
        if part not in self._dummies:
            self._dummies[part] = Dummy(
                f"d{len(self._dummies):03}", positive=is_positive or part.is_positive or None
            )
        return self._dummies[part]

    def _generator(self, form: Expr) -> Coefficient:
        if form not in self._forms:
            if len(self._forms) == self._ring.ngens:
                raise OutOfGenerators
            self._forms.append(form)
        return self._ring.gens[self._forms.index(form)]

    def _power(self, base: Coefficient, count: int) -> Coefficient:
        return base**count if count >= 0 else self.inverse(base) ** -count

    def inverse(self, value: Coefficient) -> Coefficient:
        if len(value) == 1:
            ((powers, number),) = value.items()
            return self._ring({tuple(-power for power in powers): 1 / number})
        result = self.one
        for factor in Mul.make_args(self._factored(value)):
            base, count = factor.as_base_exp()
            if factor.is_Rational:
                result *= self.of(1 / factor)
            else:
                result *= self._power(self._generator(base ** (S.One / count.q)), -count.p)
        return result

    def _form(self, value: Coefficient) -> Expr:
        return Add(
            *(
                Mul(
                    sympy.QQ.to_sympy(number), *(f**n for f, n in zip(self._forms, powers, strict=False) if n)
                )
                for powers, number in value.items()
            )
        )

    def _factored(self, value: Coefficient) -> Expr:
        return (sympy.factor if len(value) <= _MAX_FACTORED else sympy.factor_terms)(self._form(value))

    def _restored(self, form: Expr) -> Expr:
        return form.xreplace({dummy: part for part, dummy in self._dummies.items()})

    def is_zero(self, value: Coefficient) -> bool:
        """Sums and roots among the generators can hide a zero. One value that is not zero rules that out."""
        used = {i for powers in value for i, n in enumerate(powers) if n}
        if len(value) < 2 or all(self._forms[i].is_Symbol for i in used):
            return not value
        point = {
            dummy: sympy.Rational(2 + i, 7 + 2 * i) ** 2 for i, dummy in enumerate(self._dummies.values())
        }
        at = {i: self._forms[i].xreplace(point) for i in used}
        if all(own.is_Rational and own != 0 for own in at.values()):
            exact = {i: sympy.QQ(own.p, own.q) for i, own in at.items()}
            if sum(number * prod(exact[i] ** powers[i] for i in used) for powers, number in value.items()):
                return False
        return bool(self._factored(value) == 0)

    def plain(self, value: Coefficient) -> Expr:
        return self._restored(self._form(value))

    def by_monomials(self, value: Coefficient, names: Collection[str]) -> dict[Coefficient, Coefficient]:
        """Each product of the generators that hold any of the names, with what multiplies it."""
        moves = [not names_in(self._restored(form)).isdisjoint(names) for form in self._forms]
        moves += [False] * (self._ring.ngens - len(moves))
        groups: dict[tuple[int, ...], dict[tuple[int, ...], Any]] = {}
        for powers, number in value.items():
            own, rest = (
                tuple(n * (m is side) for n, m in zip(powers, moves, strict=True)) for side in (True, False)
            )
            groups.setdefault(own, {})[rest] = number
        return {self._ring({own: 1}): self._ring(rest) for own, rest in groups.items()}

    def factors(self, value: Coefficient) -> list[Expr]:
        """The factors as papers print them: in p and q = 1 - p, so that nothing cancels in either tail."""
        links = {dummy: part for part, dummy in self._dummies.items() if isinstance(part, Phi | expit)}
        found: list[Expr] = []
        for base, count in (factor.as_base_exp() for factor in Mul.make_args(self._factored(value))):
            if base.is_Add and count.is_Integer:
                if base.as_coeff_Add()[0] < 0 and base.has(*links):
                    base, found = -base, [*found, S.NegativeOne**count]
                if len(base.free_symbols) == 1 and (p := next(iter(base.free_symbols))) in links:
                    base = _in_both_tails(base, p, links[p].func(-links[p].args[0]))
            found.append(self._restored(base) ** count)
        exponentials, rest = sympy.sift(found, lambda factor: isinstance(factor, sympy.exp), binary=True)
        return [*rest, sympy.exp(Add(*(own.args[0] for own in exponentials)))]

    def shown(self, value: Coefficient) -> Expr:
        return Mul(*self.factors(value))


def _in_both_tails(base: Expr, p: Dummy, q: Expr) -> Expr:
    """1 - p is q, and a polynomial that is the same in q as in p is one in their product."""
    if base == 1 - p:
        return q
    if not base.is_polynomial(p):
        return base
    rest, digits = sympy.Poly(base, p), []
    while not rest.is_zero:
        rest, digit = rest.div(sympy.Poly(p - p**2, p))
        if not digit.is_ground:
            return base
        digits.append(digit.as_expr())
    return Add(*(digit * (p * q) ** k for k, digit in enumerate(digits)))
