"""The node for the solution of an equation."""

from typing import Any

import sympy
from sympy import Basic, Expr, S, Symbol

from marginalize.symbolic.building import substitute
from marginalize.symbolic.kinks import differentiate
from marginalize.symbolic.nodes.binding import Node


class Root(Node):
    """The value of `variable`, from `low` to `high`, at which `body` passes through zero.

    Whoever builds one vouches that `body` is continuous there and changes sign at most once, by its form or
    by a condition of the derivation. So any two values with strictly opposite signs enclose it.
    """

    def __new__(
        cls, body: Expr, variable: Symbol, low: Expr = S.NegativeInfinity, high: Expr = S.Infinity
    ) -> "Root":
        return super().__new__(cls, body, variable, sympy.S(low), sympy.S(high))

    @property
    def variable(self) -> Symbol:
        return self.args[1]

    @property
    def limits(self) -> tuple[Expr, Expr]:
        return self.args[2], self.args[3]

    @property
    def bound_symbols(self) -> tuple[Symbol, ...]:
        return (self.variable,)

    def over(self, part: Basic) -> Any:
        """An expression or a statement in the variable, at the root."""
        return substitute(part, {self.variable.name: self})

    def _eval_derivative(self, by: Symbol) -> Expr:
        """By the implicit function theorem."""
        if by not in self.free_symbols or by not in self.body.free_symbols:
            return S.Zero
        own = next((s for s in self.body.free_symbols if s.name == self.variable.name), self.variable)
        return self.over(-differentiate(self.body, by) / differentiate(self.body, own))

    def _sympystr(self, printer: Any) -> str:
        return f"Root[{printer._print(self.variable)} | {printer._print(self.body)} = 0]"

    def _latex(self, printer: Any) -> str:
        variable, body = printer._print(self.variable), printer._print(self.body)
        return rf"\operatorname{{root}}_{{{variable}}}\left[{body} = 0\right]"
