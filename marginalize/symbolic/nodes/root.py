"""The node for the solution of an equation."""

from dataclasses import dataclass
from typing import Any

import sympy
from sympy import Basic, Expr, S, Symbol, Tuple
from sympy.logic.boolalg import Boolean

from marginalize.symbolic.building import substitute
from marginalize.symbolic.conditions import Condition
from marginalize.symbolic.kinks import differentiate
from marginalize.symbolic.nodes.binding import Node


class Root(Node):
    """The value of `variable`, from `low` to `high`, at which `body` passes through zero.

    Where it `is_vouched`, its builder knows that `body` is continuous there and changes sign at most once.
    Otherwise the derivation must show that, by the body's form or by the condition `OnlyRoot`. So a back end
    can take any two values with strictly opposite signs to enclose it. An open end is not a possible value.
    """

    def __new__(
        cls,
        body: Expr,
        variable: Symbol,
        low: Expr = S.NegativeInfinity,
        high: Expr = S.Infinity,
        flags: Tuple | None = None,
        *,
        open_ends: tuple[bool, bool] = (False, False),
        is_vouched: bool = True,
    ) -> "Root":
        flags = Tuple(*map(int, (*open_ends, is_vouched))) if flags is None else flags
        return super().__new__(cls, body, variable, sympy.S(low), sympy.S(high), flags)

    @property
    def open_ends(self) -> tuple[bool, bool]:
        low, high = (
            bool(flag or end.is_infinite) for flag, end in zip(self.args[4], self.limits, strict=False)
        )
        return low, high

    @property
    def range_in_words(self) -> str:
        """The variable with its limits, for a message."""
        ends = zip(("from", "up to"), self.limits, strict=True)
        return self.variable.name + "".join(f" {word} {end}" for word, end in ends if not end.is_infinite)

    @property
    def is_vouched(self) -> bool:
        return bool(self.args[4][2])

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


@dataclass(frozen=True)
class RootCondition(Condition):
    """That an equation has a root, and only one. No other formula for the quantity would lift it."""

    existence: bool = False


class OnlyRoot(Boolean):
    """The statement that the body of a `Root` is continuous on its range, and zero at most once there."""

    @property
    def root(self) -> Root:
        return self.args[0]

    def _sympystr(self, printer: Any) -> str:
        return f"{printer._print(self.root)} is the only root"

    def _latex(self, printer: Any) -> str:
        return rf"{printer._print(self.root)} \text{{ is the only root}}"
