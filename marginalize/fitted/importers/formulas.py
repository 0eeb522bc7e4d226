"""The columns of a statsmodels design as expressions, from their names and the data.

A column is a product of numeric pieces, which are read from its name, and of a table over the levels of its
factors, which is read from the data and so holds for any contrasts. Each is checked on every row.
"""

import ast
import itertools
import operator
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import sympy
from sympy import Expr, S

from marginalize.data.columns import numbers
from marginalize.errors import ModelError
from marginalize.fitted.design.doubles import evaluate, reproduces
from marginalize.symbolic.building import apply, substitute, symbol
from marginalize.symbolic.expressions import to_expr
from marginalize.symbolic.levels import indicator
from marginalize.symbolic.numbers import Floats

_ARITHMETIC: dict[type, Callable[[Expr, Expr], Expr]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: lambda base, exponent: apply(sympy.Pow, base, exponent),
}
_COMPARISONS = {ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!="}
_FUNCTIONS = {
    **{
        name: f"{name}(a)"
        for name in ("exp", "expm1", "log", "log2", "log10", "log1p", "sqrt", "abs", "sin", "cos", "tanh")
    },
    "I": "a",
    "square": "a^2",
    "power": "a^b",
    "maximum": "Max(a, b)",
    "minimum": "Min(a, b)",
}
# A level in brackets, or a degree of patsy's polynomial contrasts.
_LEVEL = re.compile(r"(?:\[.*?\]|(?<=\))(?:\.(?:Constant|Linear|Quadratic|Cubic)|\^\d+))(?=:|\Z)", re.DOTALL)


class Design:
    """Collects the ranges and levels of the covariates that the columns use.

    `frame` holds the rows of the fit; `whole` also those dropped as missing, which transformations saw.
    """

    def __init__(self, frame: Any, whole: Any, ddof: int) -> None:
        self.frame, self.whole, self.ddof = frame, whole, ddof
        self.values: dict[str, Floats] = {}
        self.ranges: dict[str, tuple[float, float]] = {}
        self.levels: dict[str, list[str]] = {}

    def column(self, name: str, fitted: Floats) -> Expr:
        """The expression for one column."""
        if (fitted == 1).all():
            return S.One
        numeric, factors = self.pieces(name)
        base = np.broadcast_to(evaluate(numeric, self.values), fitted.shape)
        if not factors:
            return self.checked(name, numeric, fitted)
        table = S.Zero
        for cell in itertools.product(*map(self._indicators, factors)):
            inside = np.all([self.values[own] == 1 for own in cell], axis=0)
            if not base[inside].any():
                raise ModelError(
                    f"the column {name} cannot be reproduced: the data have no row with {', '.join(cell)}"
                )
            row = np.argmax(np.abs(base) * inside)
            table += to_expr(f"{fitted[row] / base[row]:.15g}") * sympy.Mul(*map(symbol, cell))
        return self.checked(name, table * numeric, fitted)

    def checked(self, name: str, expr: Expr, fitted: Floats) -> Expr:
        if not reproduces(evaluate(expr, self.values), fitted):
            raise _cannot(name)
        return expr

    def pieces(self, name: str) -> tuple[Expr, list[str]]:
        """The product of a name's numeric pieces, and its factors."""
        numeric, factors = S.One, []
        for code, level in [(name, "")] if name in self.frame else _split(name):
            try:
                tree = ast.Name(code) if code in self.frame else ast.parse(code, mode="eval").body
            except (SyntaxError, ValueError):
                raise _cannot(code) from None
            used = [own for node in ast.walk(tree) if (own := self._variable(node))]
            is_c = (
                isinstance(tree, ast.Call) and ast.unparse(tree.func) == "C" and self._variable(tree.args[0])
            )
            if level and used and (is_c or all(self.frame[own].dtype.kind not in "iuf" for own in used)):
                factors += used[:1] if is_c else used
            elif level in ("", "[T.True]", "[True]", "[False]"):
                value = self._numeric(tree, code)
                numeric *= 1 - value if level == "[False]" else value
            else:
                raise _cannot(code)
        return numeric, list(dict.fromkeys(factors))

    def _variable(self, node: ast.AST) -> str | None:
        match node:
            case ast.Name(id=name) | ast.Call(func=ast.Name(id="Q"), args=[ast.Constant(value=str(name))]):
                return name if name in self.frame else None
        return None

    def _indicators(self, factor: str) -> list[str]:
        if factor not in self.levels:
            labels = np.array(list(map(str, self.frame[factor].tolist())))
            self.levels[factor] = list(dict.fromkeys(map(str, self.frame[factor].sort_values().tolist())))
            self.values.update(
                {indicator(factor, level): 1.0 * (labels == level) for level in self.levels[factor]}
            )
        return [indicator(factor, level) for level in self.levels[factor]]

    def _numeric(self, node: ast.AST, code: str) -> Expr:
        if name := self._variable(node):
            self.values[name] = column = numbers(name, self.frame[name].to_numpy())
            self.ranges[name] = column.min(), column.max()
            return symbol(name)
        match node:
            case ast.Constant(value=int(value) | float(value)):
                return to_expr(value)
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return -self._numeric(operand, code)
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _ARITHMETIC:
                return _ARITHMETIC[type(op)](self._numeric(left, code), self._numeric(right, code))
            case ast.Compare(left=left, ops=[test], comparators=[right]) if type(test) in _COMPARISONS:
                sides = self._numeric(left, code), self._numeric(right, code)
                return sympy.Piecewise((1, sympy.Rel(*sides, _COMPARISONS[type(test)])), (0, True))
            case ast.Call(func=ast.Name(id=function) | ast.Attribute(attr=function), args=args, keywords=[]):
                return self._call(function, [self._numeric(arg, code) for arg in args], code)
        raise _cannot(code)

    def _call(self, function: str, args: list[Expr], code: str) -> Expr:
        if function in ("center", "standardize", "scale") and len(args) == 1:
            seen = evaluate(
                args[0], {own.name: self.whole[own.name].to_numpy(float) for own in args[0].free_symbols}
            )
            spread = 1 if function == "center" else np.std(seen, ddof=self.ddof if function == "scale" else 0)
            return (args[0] - to_expr(float(np.mean(seen)))) / to_expr(float(spread))
        if function not in _FUNCTIONS or len(args) != len(
            (template := to_expr(_FUNCTIONS[function])).free_symbols
        ):
            raise _cannot(code)
        return substitute(template, dict(zip("ab", args, strict=False)))


def _split(name: str) -> list[tuple[str, str]]:
    """The pieces of `C(f)[T.a]:np.log(x)`, each as its code and its level. A level may hold any character."""
    pieces, start, depth, position = [], 0, 0, 0
    while position <= len(name):
        mark = name[position : position + 1]
        level = found[0] if depth == 0 and (found := _LEVEL.match(name, position)) else ""
        if level or not mark or (depth == 0 and mark in "[:"):
            pieces.append((name[start:position], level))
            start = position = position + len(level) + 1
        else:
            depth += (mark == "(") - (mark == ")")
            position += 1
    return pieces


def _cannot(code: str) -> ModelError:
    return ModelError(
        f"the term {code} cannot be reproduced; compute it as a column of the data and fit again. That "
        "column then no longer follows the covariates that it was made from, which rules out slopes, "
        "contrasts and curves in those"
    )
