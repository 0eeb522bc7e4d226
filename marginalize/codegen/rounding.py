"""A running error bound: formulas by which generated code bounds its own rounding errors.

Each operation passes on its arguments' errors, times the largest slope within their reach, and adds its own.
Cancellation and underflow so show in the bound, and overflow makes it infinite or NaN.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import sympy
from sympy import Basic, Expr, Float, S, Symbol

from marginalize.codegen.function_table import TABLE
from marginalize.codegen.routine import Definitions, Guarded, Select, call, compare, define
from marginalize.codegen.slopes import UNIT, Enclosure
from marginalize.errors import AccuracyError
from marginalize.fast.expressions.functions import sign_of

UNDERFLOW = Float("5e-308")  # the gap between subnormal doubles, in units of one rounding
POWER_ROUNDINGS = 4
# Sums and products of eighths up to 4096 are exact as long as they fit a double's 53 bits.
_FRACTION_BITS, _WHOLE_BITS, _BITS = 3, 12, 53


@dataclass(frozen=True)
class Error:
    """At most `relative` times the value's size plus `absolute`, in units of one rounding."""

    relative: int = 0
    absolute: Expr = S.Zero


EXACT = Error()


def is_double(constant: Expr) -> bool:
    return bool(
        constant.is_Rational and 2**-1000 < abs(constant) < 2**1000 and _as_double(constant) == constant
    )


def _as_double(constant: Expr) -> Expr:
    return sympy.Rational(int(constant.p) / int(constant.q))


class Rounding:
    """The errors of expressions. `known` holds those of the Dummies in them; inputs are exact."""

    def __init__(self, definitions: Definitions) -> None:
        self.definitions = definitions
        self.known: dict[Basic, Error] = {}
        self.effects: set[Symbol] = set()  # the variables of integration
        self.data: set[Symbol] = set()  # the columns, each a decimal that was rounded to a double
        self._variables: dict[Expr, Expr] = {}

    def variable(self, value: Any, name: str = "t") -> Expr:
        if (value := S(value)) not in self._variables:
            self._variables[value] = value if value.is_number else define(self.definitions, name, value)
        return self._variables[value]

    def size(self, node: Expr) -> Expr:
        if node.is_number:
            return abs(node.evalf(17))
        return self.variable(node) if sign_of(node) > 0 else call("Abs", self.variable(node))

    def bound(self, node: Expr) -> Expr:
        """The whole error, in units of one rounding."""
        error = self.of(node)
        return self.variable(error.absolute + (error.relative and error.relative * self.size(node)), "e")

    def of(self, node: Expr) -> Error:
        if node not in self.known:
            error = self._find(node)
            self.known[node] = Error(error.relative, self.variable(error.absolute, "e"))
        return self.known[node]

    def _find(self, node: Expr) -> Error:
        if node.is_Symbol or node in (0, S.NaN):
            return EXACT
        if node.is_number:
            return EXACT if is_double(node) else Error(1)
        if node.is_Add:
            return self._sum(_folded(node))
        if node.is_Mul:
            return self._product(_folded(node))
        if node.is_Pow:
            return self._power(node)
        if isinstance(node, Select):
            return self._choice(*node.args)
        return self.of(node.args[0]) if isinstance(node, Guarded) else self._call(node)

    def _sum(self, terms: Sequence[Expr]) -> Error:
        errors = list(map(self.of, terms))
        if abs(sum(map(sign_of, terms))) == len(terms):
            relative = max(error.relative for error in errors) + len(terms) - 1
            return Error(relative, sympy.Add(*(error.absolute for error in errors)))
        # The last addition is rounded relative to the result, and each other relative to the terms.
        parts = (
            error.absolute + (count * self.size(term) if (count := error.relative + len(terms) - 2) else 0)
            for term, error in zip(terms, errors, strict=True)
        )
        return Error(1, sympy.Add(*parts))

    def _product(self, factors: Sequence[Expr]) -> Error:
        scale, rest = abs(factors[0]), factors[1:]
        if scale == 1:
            return self._product(rest) if rest[1:] else self.of(rest[0])
        errors = list(map(self.of, factors))
        is_shift = scale.is_Rational and int(scale.p * scale.q).bit_count() == 1
        relative = sum(error.relative for error in errors) + len(rest) - is_shift
        if scale.is_Integer and len(rest) == 1:  # which cannot underflow
            return Error(relative, scale * errors[1].absolute)
        sizes = [
            self.size(factor) + (0 if error.absolute.is_number else UNIT * error.absolute)
            for factor, error in zip(factors, errors, strict=True)
        ]
        # A partial product may underflow, and the later factors then magnify what it lost.
        growth = sympy.Mul(*(1 + size for size in sizes)) if rest[1:] else S.One
        passed_on = self._pairwise([(size, e.absolute) for size, e in zip(sizes, errors, strict=True)])[1]
        return Error(relative, passed_on + UNDERFLOW * self.variable(growth))

    def _pairwise(self, factors: Sequence[tuple[Expr, Expr]]) -> tuple[Expr, Expr]:
        """The size and the absolute error of a product, from those of its factors."""
        if len(factors) == 1:
            return factors[0]
        half = len(factors) // 2
        (a, of_a), (b, of_b) = self._pairwise(factors[:half]), self._pairwise(factors[half:])
        return self.variable(a * b), self.variable(a * of_b + b * of_a, "e")

    def _power(self, node: Expr) -> Error:
        base, power = node.args
        if not power.is_Rational:
            return self._variable_power(node)
        error, size = self.of(base), self.size(base)
        own = 1 if abs(power) in (S.Half, 1, 2) else POWER_ROUNDINGS
        absolute: Expr = UNDERFLOW
        if power < 0:  # it is written as a division, by what may have overflowed
            absolute = Guarded(UNDERFLOW, call("isfinite", self.variable(base**-power)))
        if not is_double(power):
            absolute += abs(power) * self.size(node) * call("Abs", call("log", size + UNDERFLOW))
        if error.absolute != 0:
            radius = UNIT * (error.absolute + UNDERFLOW)
            if power > 1:
                absolute += power * error.absolute * (size + radius) ** (power - 1)
            elif power > 0:  # a root's slope is infinite at 0, but its change is not
                absolute += error.absolute * call("Max", size, radius) ** (power - 1)
            else:
                least = self.variable(call("Max", size - radius, 0))
                absolute -= power * self.variable(error.absolute / least) * self.variable(least**power)
        return Error(int(sympy.ceiling(error.relative * abs(power))) + own + bool(power < 0), absolute)

    def _variable_power(self, node: Expr) -> Error:
        """As exp(power log base), from the error of that exponent."""
        base, power = node.args
        exponent = S.Zero
        if self.of(base) != EXACT:
            least = call("Max", self.size(base) - UNIT * self.bound(base), 0)
            exponent += (self.size(power) + UNIT * self.bound(power)) * self.variable(
                self.bound(base) / least
            )
        if self.of(power) != EXACT:
            exponent += self.bound(power) * call("Abs", call("log", self.size(base) + UNIT * UNDERFLOW))
        growth = self.variable(call("expm1", UNIT * exponent) / UNIT) if exponent != 0 else 0
        return Error(POWER_ROUNDINGS, UNDERFLOW + (self.size(node) + UNIT * UNDERFLOW) * growth)

    def _call(self, node: Expr) -> Error:
        name, args = type(node).__name__, node.args
        if name == "rounded":
            return EXACT
        if name == "minus":  # of an input and a double: its sign is right
            return Error(1)
        if name == "Abs":
            return self.of(args[0])
        if name in ("Max", "Min"):
            return self._extreme(node)
        if (row := TABLE.get(name)) is None or row.slope is None:
            raise AccuracyError(f"generated code has no function {name}: use evaluate, or write a table")
        errors = [self.variable(self.bound(arg) + row.scaling * self.size(arg), "e") for arg in args]
        values = list(map(self.variable, args))
        slopes = row.slope(*(Enclosure(x, UNIT * error) for x, error in zip(values, errors, strict=True)))
        pairs = zip(slopes if args[1:] else [slopes], errors, strict=True)
        passed_on = sympy.Add(*(self.variable(slope) * error for slope, error in pairs if error != 0))
        own = row.absolute(self.variable(node), *values) if row.absolute else 0
        return Error(row.roundings, passed_on + own + UNDERFLOW)

    def _extreme(self, node: Expr) -> Error:
        """An argument's error counts only if it is within reach of the result."""
        value, parts = self.variable(node), []
        for arg in node.args:
            if (error := self.bound(arg)) != 0:
                reach = UNIT * (error + sympy.Add(*(self.bound(own) for own in node.args if own != arg)))
                is_apart = compare(call("Abs", self.variable(arg) - value), ">", reach)
                parts.append(Select(is_apart, 0, error))
        return Error(0, sympy.Add(*parts))

    def _choice(self, case: Basic, chosen: Expr, other: Expr) -> Error:
        errors = self.bound(chosen), self.bound(other)
        error = errors[0] if errors[0] == errors[1] else self.variable(Select(case, *errors), "e")
        if (decided := self.decided(case)) is S.true:
            return Error(0, error)
        jump = self.variable(
            call("Abs", self.variable(chosen) - self.variable(other)) / UNIT + sum(errors), "e"
        )
        if case.has(*self.effects):
            # A node next to a kink has next to no weight, and the branch beyond it need not be defined.
            jump = Select(call("isfinite", jump), jump, error)
        return Error(0, Select(decided, error, jump))

    def decided(self, statement: Basic) -> Basic:
        """That rounding cannot have changed the outcome of any comparison in the statement."""
        return sympy.And(*map(self._is_decided, _comparisons(statement)))

    def _is_decided(self, relation: Basic) -> Basic:
        left, right = relation.args
        if all(side in self.data or self.of(side) == EXACT for side in (left, right)):
            return S.true
        if right == 0 and self.of(left).absolute == 0:
            return S.true
        gap = call("Abs", self.variable(left) - self.variable(right))
        is_clear = compare(self.variable(gap / UNIT) - self.bound(left) - self.bound(right), ">=", 0)
        names = sorted(relation.free_symbols, key=sympy.default_sort_key)
        is_given = all(name in self.data or not name.is_Dummy for name in names)
        if not is_given or max(sum(_bits(side)) for side in (left, right)) > _BITS:
            return is_clear
        steps = [2**_FRACTION_BITS * name for name in names]
        is_exact = sympy.And(
            *(compare(call("floor", step), "==", step) for step in steps),
            *(compare(call("Abs", name), "<=", 2**_WHOLE_BITS) for name in names),
        )
        return sympy.Or(is_clear, is_exact)


def _folded(node: Expr) -> list[Expr]:
    """The terms or factors as they are written: the constants as one, which comes first."""
    constants = [arg for arg in node.args if arg.is_number]
    return [*([node.func(*constants)] if constants else []), *(arg for arg in node.args if not arg.is_number)]


def _comparisons(statement: Basic) -> Iterator[Basic]:
    if statement.is_Relational:
        yield statement
    else:
        for part in statement.args:
            yield from _comparisons(part)


def _bits(node: Expr) -> tuple[int, int]:
    """The bits after and before the point that a polynomial in such eighths can take."""
    if node.is_Symbol:
        return _FRACTION_BITS, _WHOLE_BITS
    if node.is_Rational and int(node.q).bit_count() == 1:
        return int(node.q).bit_length() - 1, int(abs(node)).bit_length()
    is_square = node.is_Pow and node.exp == 2
    if not (is_square or node.is_Add or node.is_Mul or type(node).__name__ in ("Abs", "Max", "Min")):
        return _BITS, _BITS
    fractions, wholes = zip(*map(_bits, [node.base] * 2 if is_square else node.args), strict=True)
    if is_square or node.is_Mul:
        return sum(fractions), sum(wholes)
    return max(fractions), max(wholes) + (len(wholes) - 1).bit_length()
