"""The parts of an expression whose existence its value does not show, because they may cancel."""

from collections.abc import Iterator

import sympy
from sympy import Basic, Dummy, Expr

from marginalize.fast.expressions.functions import Applied, Lifted
from marginalize.symbolic.functions import Primitive
from marginalize.symbolic.nodes.binding import Binding
from marginalize.symbolic.nodes.expectation import Expectation
from marginalize.symbolic.ranges import value_range


class Coefficient(Primitive):
    """Of its argument, the factors that lowering puts in front of the integrals and that may be zero."""


def doubtful_parts(expr: Basic) -> Iterator[Expr]:
    """What must have a value for every node to exist. In a Piecewise that concerns only the branch taken."""
    if isinstance(expr, Lifted):
        yield expr
    elif isinstance(expr, Expectation):
        if not is_bounded(expr):
            yield expr
            return
        for part in _constants(expr.integrand, expr):
            yield from doubtful_parts(part)
            yield from [part] if value_range(part) is None else []
    elif isinstance(expr, sympy.Piecewise):
        for index, (value, case) in enumerate(expr.args):
            earlier = [(0, other) for _, other in expr.args[:index]]
            yield from (sympy.Piecewise(*earlier, (part, case), (0, True)) for part in doubtful_parts(value))
            yield from doubtful_parts(case)
    elif expr.has(Expectation, Lifted) and not isinstance(expr, Applied):
        if isinstance(expr, sympy.log) or (expr.is_Pow and expr.exp.is_negative):
            yield 1 / Coefficient(expr.args[0])  # a step (x > 1) in two integrands cancels from their ratio
        for arg in expr.args:
            yield from doubtful_parts(arg)


def is_bounded(node: Expectation) -> bool:
    """Whether the form shows a real, bounded integrand, wherever the parts free of the effects are real."""
    parts = {part: Dummy(real=True) for part in _constants(node.integrand, node)}
    integrand = node.integrand.xreplace(parts)
    return not integrand.has(Binding) and (found := value_range(integrand)) is not None and found.is_bounded


def _constants(expr: Basic, node: Expectation) -> Iterator[Expr]:
    """The largest parts that are free of the effects, other than plain numbers and names."""
    if expr.has(*node.effects) or not isinstance(expr, Expr):
        for arg in () if isinstance(expr, Binding) else expr.args:
            yield from _constants(arg, node)
    elif isinstance(expr, Lifted) or not (expr.is_Atom or expr.is_number):
        yield expr
