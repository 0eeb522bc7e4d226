"""A routine's expressions as statements. A repeated part is computed once, outside a loop if it can be."""

import math
import sys
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import IntEnum
from functools import reduce
from typing import NamedTuple

import sympy
from sympy import Basic, Dummy, Expr, S, Symbol
from sympy.logic.boolalg import Boolean, BooleanAtom

from marginalize.codegen.printing.languages import Language
from marginalize.codegen.printing.names import Identifiers
from marginalize.codegen.printing.program import Guarded, Routine, Select, Total, call
from marginalize.codegen.printing.special import HELPERS, INLINE
from marginalize.errors import AccuracyError

_LONG = 64  # characters, beyond which a part gets a line of its own


class _Binding(IntEnum):
    STATEMENT = 0
    SUM = 1  # and anything that starts with a minus sign
    PRODUCT = 2
    POWER = 3
    ATOM = 4


class _Code(NamedTuple):
    text: str
    binding: _Binding = _Binding.ATOM

    def within(self, binding: _Binding) -> str:
        return self.text if self.binding >= binding else f"({self.text})"


@dataclass
class _Scope:
    definitions: dict[Symbol, Expr]
    lines: list[str] = field(default_factory=list)
    known: dict[Basic, _Code] = field(default_factory=dict)


def _is_constant(node: Basic) -> bool:
    return isinstance(node, Expr) and node.is_number


def _double(constant: Expr) -> float:
    """The nearest double to a constant."""
    try:
        value = constant if constant.is_Rational else constant.evalf(25, maxn=1000, strict=True)
    except sympy.PrecisionExhausted:
        raise AccuracyError(f"the constant {str(constant)[:60]} cannot be told from zero") from None
    if not value.is_Number or not (value == 0 or sys.float_info.min <= abs(float(value)) < math.inf):
        raise AccuracyError(f"the formula holds a constant that is no double: {str(value.evalf(6))[:60]}")
    return float(value)


class Lowering:
    """Turns one routine into `lines`, followed by the expression `value`."""

    def __init__(
        self, routine: Routine, language: Language, names: Identifiers, helper: Callable[[str], str]
    ) -> None:
        self.language, self.names, self.helper = language, names, helper
        self.inputs = names.for_inputs(routine.inputs)
        self.outer = self.scope = _Scope(dict(routine.definitions))
        self.uses: Counter[Basic] = Counter()
        for root in (routine.value, *routine.definitions.values()):
            self._count(root)
        self.value = self.code(routine.value, "result").text
        self.lines = self.outer.lines

    def _count(self, node: Basic) -> None:
        self.uses[node] += 1
        if self.uses[node] == 1:
            for arg in node.args:
                self._count(arg)

    def code(self, node: Basic, name: str | None = None) -> _Code:
        """The code for a node, after any statements that it needs. With a `name`, that is a variable."""
        if isinstance(node, Symbol) and not isinstance(node, Dummy):
            return _Code(self.inputs[node.name])
        if node is S.NaN:
            return _Code(self.language.nan)
        if _is_constant(node):
            return self._literal(_double(node))
        if (inner := self.scope) is not self.outer and not node.has(*inner.definitions):
            self.scope = self.outer
            found = self.code(node, name or "c")
            self.scope = inner
            return found
        if node not in inner.known:
            found = self._translate(node)
            if name or self.uses[node] > 1 or len(found.text) > _LONG:
                found = self._variable(name or "t", found, isinstance(node, Boolean) and not node.is_Symbol)
            inner.known[node] = found
        return inner.known[node]

    def _variable(self, name: str, value: _Code, truth: bool = False) -> _Code:
        if value.text.isidentifier():
            return value
        name = self.names.new(name)
        self.scope.lines.append(
            (self.language.truth if truth else self.language.number).format(name, value.text)
        )
        return _Code(name)

    def _literal(self, value: float) -> _Code:
        return _Code(repr(value), _Binding.SUM if value < 0 else _Binding.ATOM)

    def _translate(self, node: Basic) -> _Code:
        if isinstance(node, Dummy):
            return self.code(self.scope.definitions[node], node.name)
        if isinstance(node, Boolean):
            return self._statement(node)
        if isinstance(node, sympy.Add):
            return self._sum(node)
        if isinstance(node, sympy.Mul | sympy.Pow):
            return self._product(node)
        if isinstance(node, sympy.Piecewise):
            chain = S.NaN
            for value, case in reversed(node.args):
                chain = value if case is S.true else Select(case, value, chain)
            return self.code(chain)
        if isinstance(node, Select):
            case, chosen, other = map(self.code, node.args)
            return _Code(self.language.select.format(case.text, chosen.text, other.text))
        if isinstance(node, Guarded):
            return self._guarded(node)
        return self._total(node) if isinstance(node, Total) else self._call(node)

    def _statement(self, node: Boolean) -> _Code:
        if isinstance(node, BooleanAtom):
            return _Code("0 == 0" if node else "0 != 0", _Binding.STATEMENT)
        if node.is_Relational:
            return _Code(
                f"{self.code(node.lhs).text} {node.rel_op} {self.code(node.rhs).text}", _Binding.STATEMENT
            )
        if isinstance(node, sympy.Not | sympy.ITE):
            return self.code(node.to_nnf(simplify=False))
        if not isinstance(node, sympy.And | sympy.Or):
            raise AccuracyError(f"there is no {self.language.name} code for {type(node).__name__}")
        joint = self.language.conjunction if isinstance(node, sympy.And) else self.language.disjunction
        parts = [self.code(arg).within(_Binding.SUM) for arg in node.args]
        return _Code(f" {joint} ".join(parts), _Binding.STATEMENT)

    def _sum(self, node: sympy.Add) -> _Code:
        constant = sympy.Add(*filter(_is_constant, node.args))
        terms = [*([constant] if constant != 0 else []), *(t for t in node.args if not _is_constant(t))]
        codes = [self.code(term) for term in terms]
        # Only the minus sign of a product may serve as the operator.
        texts = [
            code.text if term.is_Mul or _is_constant(term) else code.within(_Binding.PRODUCT)
            for term, code in zip(terms, codes, strict=True)
        ]
        rest = (f" - {text[1:]}" if text[0] == "-" else f" + {text}" for text in texts[1:])
        return _Code(texts[0] + "".join(rest), _Binding.SUM)

    def _product(self, node: Expr) -> _Code:
        factors = sympy.Mul.make_args(node)
        coefficient = _double(sympy.Mul(*filter(_is_constant, factors)))
        above, below = [self._literal(abs(coefficient))] * (abs(coefficient) != 1), []
        for factor in factors:
            if _is_constant(factor):
                continue
            if factor.is_Pow and factor.exp.is_Rational and factor.exp < 0:
                below.append(self._power(factor.base, -factor.exp))
            else:
                above.append(self._power(*factor.args) if factor is node else self.code(factor))
        if len(above) == 1 and not below and coefficient > 0:
            return above[0]
        text = "*".join(factor.within(_Binding.PRODUCT) for factor in above) or "1.0"
        text += "".join(f"/{factor.within(_Binding.POWER)}" for factor in below)
        return _Code(f"-{text}", _Binding.SUM) if coefficient < 0 else _Code(text, _Binding.PRODUCT)

    def _power(self, base: Expr, exponent: Expr) -> _Code:
        if exponent == 1:
            return self.code(base)
        if exponent == S.Half:
            return self._apply("sqrt", [self.code(base)])
        raised = _Code(str(exponent)) if exponent.is_Integer and 0 < exponent < 1000 else self.code(exponent)
        if self.language.power is None:
            return self._apply("pow", [self.code(base), raised])
        parts = (part.within(_Binding.ATOM) for part in (self.code(base), raised))
        return _Code(self.language.power.join(parts), _Binding.POWER)

    def _call(self, node: Basic) -> _Code:
        name = type(node).__name__
        if name in ("Max", "Min") and len(node.args) > 2:
            return self.code(reduce(lambda a, b: call(name, a, b), node.args))
        if name in self.language.functions:
            template = self.language.functions[name]
            repeated = template.count("{") > 1
            return self._apply(name, [self.code(arg, "t" if repeated else None) for arg in node.args])
        if name in INLINE:
            # The arguments are computed first, so that SymPy cannot rearrange them with the rest.
            stand_ins = [Dummy("t", real=True) for _ in node.args]
            for stand_in, arg in zip(stand_ins, node.args, strict=True):
                self.scope.known[stand_in] = self.code(arg, "t")
                self.scope.definitions[stand_in] = arg
            return self.code(INLINE[name](*stand_ins))
        if name in HELPERS:
            arguments = ", ".join(self.code(arg).text for arg in node.args)
            return _Code(f"{self.helper(name)}({arguments})")
        raise AccuracyError(f"there is no {self.language.name} code for {name}")

    def _apply(self, name: str, args: list[_Code]) -> _Code:
        texts = [arg.text for arg in args]
        return _Code(self.language.functions[name].format(*texts, all=", ".join(texts)))

    def _guarded(self, node: Guarded) -> _Code:
        value, (first, *rest) = self.code(node.args[0]), map(self.code, node.args[1:])
        if rest:
            name = self.names.new("ok")
            self.scope.lines.append(self.language.truth.format(name, first.text))
            for statement in rest:
                both = f"{name} {self.language.conjunction} {statement.within(_Binding.SUM)}"
                self.scope.lines.append(self.language.update.format(name, both))
            first = _Code(name)
        return _Code(self.language.select.format(first.text, value.text, self.language.nan))

    def _total(self, node: Total) -> _Code:
        term, index, count, *pairs = node.args
        total, counter = self.names.new("total"), self.names.new(index.name)
        body = self.scope = _Scope({index: index, **dict(pairs)}, known={index: _Code(counter)})
        added = self.code(term).within(_Binding.PRODUCT)
        self.scope = self.outer
        opening, closing = self.language.loop
        self.outer.lines += [
            self.language.number.format(total, "0.0"),
            opening.format(index=counter, count=count),
            *(self.language.indent + line for line in body.lines),
            self.language.indent + self.language.update.format(total, f"{total} + {added}"),
            *([closing] if closing else []),
        ]
        return _Code(total)
