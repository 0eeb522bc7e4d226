"""The quantities that a report names, such as eta(x) and v(x), and formulas in terms of them."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TypeVar

import sympy
from sympy import Basic, Expr, Symbol

from marginalize.render.arranging import O, Style, in_order
from marginalize.render.latex.names import natural
from marginalize.render.reports.chains import outermost
from marginalize.render.reports.context import Context, Named
from marginalize.render.reports.recognising import Recogniser
from marginalize.render.reports.restating import complement
from marginalize.symbolic.building import names_in, symbol, unsigned
from marginalize.symbolic.functions import RealFunction, expit
from marginalize.symbolic.record import Definition
from marginalize.symbolic.vectors.products import Product

Node = TypeVar("Node", bound=Basic)
_REPEATS = 3  # of an argument in a result, before it gets a name
_MAX_TERMS = 3  # as in v(s) + v(t) + 2 c(s, t)
_MAX_ARGUMENTS = 3  # as in eta(x, z, t); with more covariates the name stands alone


class Naming:
    """The definitions that save the reader something: those `given`, and those `found` by the steps."""

    def __init__(
        self,
        given: Iterable[Definition],
        found: Iterable[Definition],
        result: Expr,
        context: Context,
        style: Style,
    ) -> None:
        self.context, self._style = context, style
        self._arguments: dict[Expr, Expr] = {}
        self.definitions = list(dict.fromkeys(self.define(d) for d in given if self._is_worth_naming(d)))
        for definition in filter(self._is_worth_naming, found):
            # The variance of a sum needs no name where those of its terms have names.
            written = self._recogniser()(unsigned(definition.value))
            is_sum = len(sympy.Add.make_args(written)) <= _MAX_TERMS
            if not (is_sum and written.has(*(own.symbol for own in self.definitions))):
                self.definitions.append(self.define(definition))
        self._recognise = self._recogniser()
        repeated = context.numbered("h", _repeated_arguments(self(result), style))
        self.definitions += repeated
        self._arguments = {sign * d.value: sign * d.symbol for d in repeated for sign in (1, -1)}
        for own in context.numbered("p", _probability_in_series(self(result), context, style)):
            self.definitions.append(own)
            self._arguments |= {own.value: own.symbol, complement(own.value): 1 - own.symbol}

    def __call__(self, node: Node) -> Node:
        return self._recognise(unsigned(node)).xreplace(self._arguments)

    def in_vectors(self, value: Expr) -> Expr:
        """The value with its inner products and quadratic forms written out again."""
        return value.xreplace({o.symbol: o.value for o in self.definitions if isinstance(o.value, Product)})

    def used_in(self, shown: Iterable[Basic]) -> list[Named]:
        used = names_in(*shown)
        used |= names_in(*(d.value for d in self.definitions if d.symbol.name in used))
        return [definition for definition in self.definitions if definition.symbol.name in used]

    def integrals(self, result: Expr) -> list[Named]:
        """Names for the result's open expectations, unless it has just one, which can stand in its place."""
        nodes = outermost(result := self(result), self._style)
        factors = [factor for term in sympy.Add.make_args(result) for factor in sympy.Mul.make_args(term)]
        is_alone = len(nodes) == 1 and result.count(nodes[0]) == factors.count(nodes[0]) == 1
        return [] if is_alone else self.context.numbered("I", nodes)

    def shape(self, value: Expr) -> tuple[Expr, tuple[Symbol, ...]]:
        """The value with its covariates blank, and those covariates."""
        covariates = sorted(filter(self._style.is_covariate, names_in(value)), key=natural)
        arguments = tuple(map(symbol, covariates)) if len(covariates) <= _MAX_ARGUMENTS else ()
        return value.xreplace({own: symbol(f" {i}") for i, own in enumerate(arguments)}), arguments

    def define(self, definition: Definition) -> Named:
        """The name that the value has in this report, or a new one."""
        value, known = unsigned(definition.value), self.context.named
        if value not in known:
            (shape, arguments), (name,) = self.shape(value), self.context.fresh(definition.name)
            head = next((own.head for own in known.values() if own.shape == shape), name.name)
            known[value] = Named(name, value, head, shape, arguments, definition.meaning)
        return known[value]

    def _recogniser(self) -> Recogniser:
        return Recogniser({own.symbol: own.value for own in self.definitions})

    def _is_worth_naming(self, definition: Definition) -> bool:
        value = definition.value
        if definition.name in self.context.wanted and not value.is_Atom:
            return True
        if isinstance(value, Product):
            return self.context.shows_steps  # a result reads well in vectors, and the working in short names
        return bool(value.free_symbols and value.atoms(sympy.Add, sympy.Function))


def _repeated_arguments(result: Expr, style: Style) -> Sequence[Expr]:
    """The quotients, such as eta/sqrt(1 + v), that the result feeds to its functions again and again."""
    uses = Counter(
        -arg if arg.as_coeff_Mul()[0] < 0 else arg
        for node in sympy.preorder_traversal(result)
        if isinstance(node, RealFunction)
        for arg in node.args
        if arg.is_Mul and sympy.denom(arg).atoms(sympy.Add) and not names_in(arg) & style.effects
    )
    return in_order(value for value, count in uses.items() if count >= _REPEATS)


def _probability_in_series(result: Expr, context: Context, style: Style) -> Sequence[Expr]:
    """The expit(eta) in which the coefficients of a logistic series are polynomials, if it is repeated."""
    if not result.has(O) or outermost(result, style):  # under an expectation it would hold an effect
        return []
    calls = [node for node in sympy.preorder_traversal(result) if isinstance(node, expit)]
    values = {complement(own) if own.args[0].could_extract_minus_sign() else own for own in calls}
    is_repeated = len(calls) >= _REPEATS or values <= context.named.keys()
    return list(values) if len(values) == 1 and is_repeated else []
