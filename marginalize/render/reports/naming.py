"""The quantities that a report names, such as eta(x) and v(x), and formulas in terms of them."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeVar

import sympy
from sympy import Basic, Expr, Symbol

from marginalize.render.arranging import Style, in_order
from marginalize.render.latex.names import natural
from marginalize.render.reports.chains import outermost
from marginalize.render.reports.recognising import Recogniser
from marginalize.symbolic.building import names_in, symbol, unsigned
from marginalize.symbolic.functions import RealFunction
from marginalize.symbolic.nodes.binding import fresh_name
from marginalize.symbolic.record import Definition

Node = TypeVar("Node", bound=Basic)
_REPEATS = 3  # of an argument in a result, before it gets a name
_MAX_ARGUMENTS = 3  # as in eta(x, z, t); with more covariates the name stands alone


@dataclass(frozen=True)
class Named:
    """eta(x1) and eta(x2) have one `head`, and one `shape`: the value with its arguments blank."""

    symbol: Symbol
    value: Expr
    head: str
    shape: Expr
    arguments: tuple[Symbol, ...] = ()
    meaning: str = ""


class Naming:
    """The definitions that save the reader something, under names that are not `taken`."""

    def __init__(self, given: Iterable[Definition], result: Expr, taken: Iterable[str], style: Style) -> None:
        self._taken = set(taken)
        self._arguments: dict[Expr, Expr] = {}
        self.definitions = self._define(given, style)
        self._recognise = Recogniser({d.symbol: d.value for d in self.definitions})
        repeated = self._numbered("h", _repeated_arguments(self(result), style))
        self.definitions += repeated
        self._arguments = {sign * d.value: sign * d.symbol for d in repeated for sign in (1, -1)}
        self.integrals = self._numbered("I", _buried_expectations(self(result), style))

    def __call__(self, node: Node) -> Node:
        return self._recognise(unsigned(node)).xreplace(self._arguments)

    def used_in(self, shown: Iterable[Basic]) -> list[Named]:
        used = names_in(*shown)
        used |= names_in(*(d.value for d in self.definitions if d.symbol.name in used))
        return [definition for definition in self.definitions if definition.symbol.name in used]

    def fresh(self, stem: str, count: int = 1) -> list[Symbol]:
        """New symbols: the stem alone for one, and numbered for several."""
        found: list[str] = []
        for _ in range(count):
            found.append(fresh_name(stem, [*self._taken, *found, *[stem] * (count > 1)]))
        self._taken.update(found)
        return list(map(symbol, found))

    def _numbered(self, stem: str, values: list[Expr]) -> list[Named]:
        pairs = zip(self.fresh(stem, len(values)), values, strict=True)
        return [Named(name, value, name.name, value) for name, value in pairs]

    def _define(self, given: Iterable[Definition], style: Style) -> list[Named]:
        by_shape: dict[Expr, dict[Expr, tuple[Definition, tuple[Symbol, ...]]]] = {}
        for definition in given:
            value = unsigned(definition.value)
            if value.free_symbols and value.atoms(sympy.Add, sympy.Function):
                covariates = sorted(filter(style.is_covariate, names_in(value)), key=natural)
                arguments = tuple(map(symbol, covariates)) if len(covariates) <= _MAX_ARGUMENTS else ()
                shape = value.xreplace({own: symbol(f" {i}") for i, own in enumerate(arguments)})
                by_shape.setdefault(shape, {}).setdefault(value, (definition, arguments))
        stems = [next(iter(group.values()))[0].name for group in by_shape.values()]
        heads = {stem: iter(self.fresh(stem, stems.count(stem))) for stem in dict.fromkeys(stems)}
        found = []
        for stem, (shape, group) in zip(stems, by_shape.items(), strict=True):
            head = next(heads[stem])
            for i, (value, (definition, arguments)) in enumerate(group.items()):
                name = self.fresh(definition.name)[0] if i else head
                found.append(Named(name, value, head.name, shape, arguments, definition.meaning))
        return found


def _repeated_arguments(result: Expr, style: Style) -> list[Expr]:
    """The quotients, such as eta/sqrt(1 + v), that the result feeds to its functions again and again."""
    uses = Counter(
        -arg if arg.as_coeff_Mul()[0] < 0 else arg
        for node in sympy.preorder_traversal(result)
        if isinstance(node, RealFunction)
        for arg in node.args
        if arg.is_Mul and sympy.denom(arg).atoms(sympy.Add) and not names_in(arg) & style.effects
    )
    return in_order(value for value, count in uses.items() if count >= _REPEATS)


def _buried_expectations(result: Expr, style: Style) -> list[Expr]:
    """The result's open expectations, unless it has just one, whose integral can stand in its place."""
    nodes = outermost(result, style)
    factors = [factor for term in sympy.Add.make_args(result) for factor in sympy.Mul.make_args(term)]
    return [] if len(nodes) == 1 and result.count(nodes[0]) == factors.count(nodes[0]) == 1 else list(nodes)
