"""Replacing each average over rows, statement about rows and root by a symbol that a tape can compute."""

from collections.abc import Collection
from functools import cache, partial

from sympy import Basic, Expr, Symbol

from marginalize.fast.arithmetic.balls import INTERPOLATED
from marginalize.fast.arithmetic.operations import from_ball
from marginalize.fast.expressions.functions import Applied, Lifted, Unsupported, sign_of
from marginalize.fast.expressions.rewriting import stable
from marginalize.fast.expressions.statements import Statements
from marginalize.fast.formula import Formula, renamed
from marginalize.fast.nodes.roots import Equation, balanced
from marginalize.fast.nodes.rows import Rows
from marginalize.fast.quadrature.integrand import require_plain_growth
from marginalize.symbolic.building import names_in, symbol
from marginalize.symbolic.kinks import JUMPS
from marginalize.symbolic.nodes.expectation import Expectation
from marginalize.symbolic.nodes.root import Root
from marginalize.symbolic.nodes.row_average import EveryRow, OverRows, RowAverage


def lift(expr: Basic, signed: Collection[str] = ()) -> Basic:
    """A root that varies with the effects of an expectation round it stays, and no tape takes it."""
    if not expr.has(OverRows, Root):
        return expr
    done: dict[tuple[Basic, frozenset[str]], Basic] = {}
    nodes: dict[Basic, Basic] = {}

    def visit(part: Basic, effects: frozenset[str]) -> Basic:
        if isinstance(part, OverRows | Root):
            if not names_in(part).isdisjoint(effects):
                return (
                    _in_integrand(part, {*signed} - effects, effects)
                    if isinstance(part, RowAverage)
                    else part
                )
            if part not in nodes:
                nodes[part] = _root(part, signed) if isinstance(part, Root) else _over_rows(part, signed)
            return nodes[part]
        if (part, effects) not in done:
            inner = effects | part.bound_names if isinstance(part, Expectation) else effects
            args = tuple(visit(arg, inner) for arg in part.args)
            done[part, effects] = part if args == part.args else part.func(*args)
        return done[part, effects]

    return visit(expr, frozenset())


def _over_rows(node: OverRows, signed: Collection[str]) -> Basic:
    rows, names = Rows(node), sorted(names_in(node))
    inputs = [*names, *rows.columns]
    if isinstance(node, EveryRow):
        statements = Statements(list(map(symbol, inputs)), [renamed(lift(rows.body))])
        test = partial(rows.all_hold, statements)
        return Lifted(from_ball(test if names else cache(test)), names) > 0
    signed = {*signed} - node.bound_names | rows.nonnegative
    body = lift(rows.body, signed)
    formula = Formula(body, inputs, signed)
    operation = from_ball(
        partial(rows.average, formula), at=INTERPOLATED, bounds=partial(rows.bounds, formula)
    )
    return Lifted(operation, names, sign_of(renamed(body, signed)))


def _in_integrand(node: RowAverage, signed: Collection[str], effects: Collection[str]) -> Basic:
    """The integral sees the body through its intervals, so it may not hide a jump or an unusual growth."""
    rows, names = Rows(node), sorted(names_in(node))
    signed = {*signed} - node.bound_names | rows.nonnegative
    body = stable(renamed(lift(rows.body, signed), signed))
    moving = [symbol(name) for name in names if name in effects]
    formula = Formula(body, [*names, *rows.columns], signed)
    try:
        require_plain_growth(body, *moving)
    except Unsupported:
        return node
    if not formula.has_intervals or any(jump.has(*moving) for jump in body.atoms(*JUMPS)):
        return node
    operation = from_ball(partial(rows.average, formula), partial(rows.interval, formula), INTERPOLATED)
    free = {own.name: own for own in node.free_symbols}
    return Applied(Lifted(operation, names, sign_of(body)), *(free[name] for name in names))


def _root(node: Root, signed: Collection[str]) -> Symbol:
    names, sign = sorted(names_in(node)), int(sign_of(renamed(node.limits[0], signed)) > 0)

    def limit(end: Expr) -> Formula | float:
        return float(end) if end.is_infinite or end == 0 else Formula(lift(end, signed), names, signed)

    low, high = map(limit, node.limits)
    inner = {*signed} - node.bound_names | (node.bound_names if sign else set())
    body = lift(node.body, inner)
    quick, careful = (Formula(form, [node.variable.name, *names], inner) for form in (body, balanced(body)))
    equation = Equation(quick, careful, low, high)
    return Lifted(from_ball(equation.root, at=INTERPOLATED, over_panel=equation.over_panel), names, sign)
