"""Quantities that are averages over many rows of data, or functions of a few such averages.

Written out, a thousand rows would be a thousand problems for the rules and the back ends. Here one row's
quantity is derived once, with the columns as symbols, and its values at the rows are summed.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NoReturn

import mpmath
import numpy as np
import sympy
from sympy import Add, Expr, S, Symbol

from marginalize.derivation import Derivation, derive
from marginalize.derivation.arrays import Floats, doubles
from marginalize.derivation.points import Point, by_name, require_names
from marginalize.derivation.references import MAX_DIGITS
from marginalize.errors import AccuracyError, ModelError, unknown
from marginalize.fast import Evaluator
from marginalize.model.rows import Rows, Table
from marginalize.precise import Reference
from marginalize.symbolic import special
from marginalize.symbolic.building import SYMPY_LOCK, names_in, substitute, symbol
from marginalize.symbolic.conditions import Condition, undecided
from marginalize.symbolic.expectation import Expectation
from marginalize.symbolic.expressions import declared_symbols, name_of
from marginalize.symbolic.record import Step, Subject

WRITTEN_OUT = 6  # so few rows make an ordinary sum, which can be simplified and read
TOLERANCE = 1e-13  # that of `evaluate`
_SUMMING = 2.0**-49  # bounds the rounding of weights, products and a pairwise sum, against the sum of sizes
_BLOCK = 2**18  # values held at once
_GUARD_DIGITS = (3, 15, 60)  # tried in turn, while the averages cancel


def over_rows(term: Expr, table: Table) -> Expr:
    """The weighted average of `term` over the rows."""
    if table.size > WRITTEN_OUT:
        return Expectation(term, Rows.of(table))
    pairs = zip(table.shares, table.settings, strict=True)
    return Add(*(sympy.Rational(share) * substitute(term, setting) for share, setting in pairs))


def in_rows(requirements: Iterable[Condition], table: Table) -> list[Condition]:
    """What `over_rows` requires. For many rows the columns stay symbols, to be checked when used."""
    if table.size > WRITTEN_OUT:
        return list(requirements)
    return [requirement.substituted(setting) for requirement in requirements for setting in table.settings]


@dataclass(frozen=True)
class Average:
    """The average of `row` over a table. `name` stands for it in the whole quantity."""

    name: str
    row: Derivation
    table: Table

    def reference(
        self, point: Mapping[str, Any], digits: int, certify: bool, method: Any
    ) -> tuple[Any, Any, str]:
        """The average, a bound on its error (the rows' errors and the sum's rounding), and the method."""
        own = {name: value for name, value in point.items() if name in self.row.names}
        found = [
            self.row.reference({**own, **row}, digits, certify, method=method) for row in self.table.points
        ]
        with special.context(4 * digits + 64) as ctx:
            shares = [ctx.mpf(share.numerator) / share.denominator for share in self.table.shares]
            terms = [share * ctx.convert(one.value) for share, one in zip(shares, found, strict=True)]
            error = ctx.fdot(shares, [ctx.convert(one.error) for one in found])
            error += ctx.ldexp(ctx.fsum(terms, absolute=True) + error, 4 - ctx.prec)
            return _global(ctx.fsum(terms)), _global(error), found[0].method

    def evaluate(self, arrays: Mapping[str, Floats], size: int) -> tuple[Floats, Floats]:
        """The averages at `size` points, and bounds on their errors."""
        columns = {name: column.astype(np.float64) for name, column in self.table.columns.items()}
        weights = self.table.weights.astype(np.float64)
        shares = weights / weights.max() / math.fsum(weights / weights.max())
        totals, errors, step = np.empty(size), np.empty(size), max(1, _BLOCK // self.table.size)
        for start in range(0, size, step):
            block = slice(start, start + step)
            own = {name: array[block, None] for name, array in arrays.items() if name in self.row.names}
            values, bounds = _bounded(self.row, {**own, **columns})
            for name in self.table.rounded:
                # The data are decimals. This shows a step at one of them, or a loss as in x - 2020.
                column, moves = columns[name], self.table.rounded[name]
                beside = (np.where(moves, np.nextafter(column, way), column) for way in (-np.inf, np.inf))
                changes = [self.row.evaluate({**own, **columns, name: x}) - values for x in beside]
                bounds = bounds + np.max(np.abs(changes), axis=0)
            totals[block] = np.sum(values * shares, axis=-1)
            errors[block] = np.sum((bounds + _SUMMING * abs(values)) * shares, axis=-1)
        return totals, errors


def _global(number: Any) -> mpmath.mpf:
    return mpmath.mp.make_mpf(number._mpf_)


def _bounded(quantity: Derivation, arrays: Mapping[str, Floats]) -> tuple[Floats, Floats]:
    """The values, and bounds on their errors that are mostly far inside what `evaluate` promises."""
    values = quantity.evaluate(arrays)
    again, bounds = quantity.memo("bounds", lambda: Evaluator(quantity.result)).bounded(arrays)
    return values, np.fmin(bounds + abs(again - values), TOLERANCE * abs(values) + math.ulp(0))


@dataclass(frozen=True, repr=False)
class Pooled(Derivation):
    """A `Derivation` that is the function `outer` of some `averages`.

    Its error is that of `outer`, plus the averages' errors times the sizes of its partial derivatives. That
    is exact where `outer` is linear in them. Otherwise it is of first order, and doubled.
    """

    outer: Expr = S.Zero
    averages: tuple[Average, ...] = ()

    @cached_property
    def inputs(self) -> frozenset[str]:
        of_rows = (average.row.inputs.difference(average.table.columns) for average in self.averages)
        return self._whole.inputs.union(*of_rows).difference(average.name for average in self.averages)

    @cached_property
    def _whole(self) -> Derivation:
        names = self.names.union(average.name for average in self.averages)
        return derive(self.outer, Subject(self.subject.quantity), requirements=self.requirements, names=names)

    @cached_property
    def _partials(self) -> list[Derivation]:
        with SYMPY_LOCK:
            slopes = [self.outer.diff(symbol(average.name)) for average in self.averages]
        return [derive(slope, names=self._whole.names) for slope in slopes]

    @cached_property
    def _is_linear(self) -> bool:
        return not any(average.name in slope.inputs for average in self.averages for slope in self._partials)

    def reference(
        self,
        at: Point | None = None,
        digits: int = 30,
        certify: bool = False,
        *,
        method: Literal["auto", "quadrature"] = "auto",
    ) -> Reference:
        """The value at a point, right to `digits` significant digits, or an error."""
        point = by_name(at, self.names)
        require_names(point, self.inputs)
        if not isinstance(digits, int | np.integer) or not 1 <= digits <= MAX_DIGITS:
            raise ModelError(f"digits must be a whole number from 1 to {MAX_DIGITS:,}, not {digits!r}")
        if certify and not self._is_linear:
            raise AccuracyError("an average over many rows can be certified, but not a function of averages")
        for working in dict.fromkeys(min(int(digits) + guard, MAX_DIGITS) for guard in _GUARD_DIGITS):
            values, errors, methods = zip(
                *(average.reference(point, working, certify, method) for average in self.averages),
                strict=True,
            )
            full = {**point, **{a.name: value for a, value in zip(self.averages, values, strict=True)}}
            found = self._whole.reference(full, working, certify, method=method)
            slopes = [slope.reference(full, 3).value for slope in self._partials]
            with special.context(64) as ctx:
                spread = ctx.fdot([abs(ctx.convert(slope)) for slope in slopes], map(ctx.convert, errors))
                error = (2 * spread + ctx.convert(found.error)) * (1 + ctx.mpf(2) ** -20)
                if error <= abs(ctx.convert(found.value)) * ctx.mpf(10) ** -int(digits) / 2:
                    how = f"{methods[0]}, summed over rows"
                    return Reference(found.value, _global(error), int(digits), how, certify)
        raise AccuracyError(f"the rows' values cancel, so the {self.subject.quantity} cannot be told from 0")

    def evaluate(self, at: Point | None = None, *, log: bool = False) -> Any:
        """The values as float64, with NumPy broadcasting, right to 1e-13 relative."""
        return self._logarithm.evaluate(at) if log else self.within(at, TOLERANCE)

    @cached_property
    def _logarithm(self) -> Derivation:
        return self._with(sympy.log(self.outer), self.averages, self.subject)

    def within(self, at: Point | None, tolerance: float) -> Any:
        """The values as float64, right to a relative `tolerance`. Those that cancel come from `reference`."""
        given = {name: doubles(name, value) for name, value in by_name(at, self.names).items()}
        require_names(given, self.inputs)
        try:
            shape = np.broadcast_shapes(*(array.shape for array in given.values()))
        except ValueError:
            listed = ", ".join(f"{name} {array.shape}" for name, array in given.items())
            raise ModelError(f"the shapes do not broadcast together: {listed}") from None
        arrays = {name: np.broadcast_to(array, shape).ravel() for name, array in given.items()}
        with np.errstate(all="ignore"):
            totals, errors = zip(*(a.evaluate(arrays, math.prod(shape)) for a in self.averages), strict=True)
            # An average that overflowed or underflowed tells nothing of a ratio or a logarithm.
            usable = np.all(
                [np.isfinite(t) & (abs(t) > np.finfo(float).smallest_normal) for t in totals], axis=0
            )
            full = {a.name: np.where(usable, t, np.nan) for a, t in zip(self.averages, totals, strict=True)}
            values, error = map(np.array, _bounded(self._whole, {**arrays, **full}))
            for slope, own in zip(self._partials, errors, strict=True):
                error += (1 if self._is_linear else 2) * abs(slope.evaluate({**arrays, **full})) * own
            doubtful = ~(error <= tolerance * abs(values))
        for index in np.flatnonzero(doubtful):
            point = {name: array[index] for name, array in arrays.items()}
            if not any(map(math.isnan, point.values())):
                values[index] = float(self.reference(point, 3 - math.floor(math.log10(tolerance))))
        return values.reshape(shape)[()]

    def substituted(self, values: Mapping[str, Expr], raw: Iterable[Any] = ()) -> Derivation:
        incoming = names_in(*values.values())
        averages = []
        for average in self.averages:
            if captured := incoming.intersection(average.table.columns):
                raise ModelError(f"{min(captured)} is a column that is averaged over: choose another name")
            own = {name: value for name, value in values.items() if name not in average.table.columns}
            averages.append(replace(average, row=average.row.substituted(own)))
        with SYMPY_LOCK:
            return _assemble(
                substitute(self.outer, values),
                averages,
                self.subject.substituted(values),
                undecided(requirement.substituted(values) for requirement in self.requirements),
                self.names.difference(values) | incoming,
                {**declared_symbols(*raw), **self.declared},
            )

    def diff(self, name: str | Symbol, subject: Subject | None = None) -> Derivation:
        """The derivative in a parameter, by the chain rule."""
        if (name := name_of(name)) not in self.names:
            raise unknown("name", name, sorted(self.names))
        with SYMPY_LOCK:
            outer, averages = self.outer.diff(symbol(name)), list(self.averages)
            for average in self.averages:
                if name in average.row.inputs and name not in average.table.columns:
                    averages.append(
                        Average(_placeholder(len(averages)), average.row.diff(name), average.table)
                    )
                    outer += self.outer.diff(symbol(average.name)) * symbol(averages[-1].name)
        quantity = f"derivative in {name} of the {self.subject.quantity}"
        return self._with(outer, averages, subject or replace(self.subject, quantity=quantity, notation=None))

    def _with(self, outer: Expr, averages: Iterable[Average], subject: Subject) -> Derivation:
        with SYMPY_LOCK:
            return _assemble(outer, averages, subject, self.requirements, self.names, self.declared)

    @property
    def unsolved(self) -> Derivation:
        return self._with(self.outer, [replace(a, row=a.row.unsolved) for a in self.averages], self.subject)

    def _one_row_only(self, *_: Any, **__: Any) -> NoReturn:
        raise ModelError(
            f"this is not offered for a sum over more than {WRITTEN_OUT} distinct rows: "
            "ask it of the quantity for one row"
        )

    estimate = verify = code = _one_row_only


def _placeholder(index: int) -> str:
    return f"`average {index}"  # text cannot spell a name that holds a backtick


def _assemble(
    outer: Expr,
    averages: Iterable[Average],
    subject: Subject,
    requirements: tuple[Condition, ...],
    names: frozenset[str],
    declared: Mapping[str, Symbol],
) -> Derivation:
    """The record of the whole: each row's steps, taken under its average."""
    if not (kept := [average for average in averages if average.name in names_in(outer)]):
        return derive(outer, subject, requirements=requirements, names=names, declared=declared)
    outer = outer.xreplace({symbol(a.name): symbol(_placeholder(i)) for i, a in enumerate(kept)})
    averages = tuple(replace(average, name=_placeholder(i)) for i, average in enumerate(kept))
    state = {symbol(a.name): Expectation(a.row.problem, Rows.of(a.table)) for a in averages}
    problem, steps = outer.xreplace(state), list[Step]()
    for average in averages:
        name = symbol(average.name)
        for step in average.row.steps:
            before, after = state[name], Expectation(step.result, *state[name].laws)
            if after != before:
                state[name] = after
                steps.append(replace(step, before=before, after=after, result=outer.xreplace(state)))
    conditions = tuple(dict.fromkeys(c for average in averages for c in average.row.conditions))
    return Pooled(
        subject,
        problem,
        outer.xreplace(state),
        tuple(steps),
        conditions,
        requirements,
        names=names,
        declared=declared,
        outer=outer,
        averages=averages,
    )


def derive_pooled(
    problem: Expr,
    subject: Subject,
    *,
    requirements: Iterable[Condition],
    names: Iterable[str],
    declared: Mapping[str, Symbol],
) -> Derivation:
    """`derive`, for a problem that may hold averages over `Rows`."""
    with SYMPY_LOCK:
        nodes = [node for node in problem.atoms(Expectation) if isinstance(node.laws[0], Rows)]
        if not nodes:
            return derive(problem, subject, requirements=requirements, names=names, declared=declared)
        requirements, names = undecided(requirements), names_in(problem).union(names)
        averages, placeholders = list[Average](), {}
        for node in sorted(nodes, key=lambda node: (len(node.effects), str(node))):
            table = node.laws[0].table
            known = names.union(table.columns)
            own = [requirement for requirement in requirements if names_in(requirement.holds) <= known]
            row = derive(node.integrand, Subject(subject.quantity), requirements=own, names=known)
            averages.append(Average(_placeholder(len(averages)), row, table))
            placeholders[node] = symbol(averages[-1].name)
        shared = tuple(requirement for requirement in requirements if names_in(requirement.holds) <= names)
        return _assemble(problem.xreplace(placeholders), averages, subject, shared, names, declared)
