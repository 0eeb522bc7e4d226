"""Quantities that are averages over many rows of data, or functions of a few such averages.

Written out, a thousand rows would be a thousand problems for the rules and the back ends. Here one row's
quantity is derived once, with the columns as symbols, and its values at the rows are summed.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NoReturn

import numpy as np
import sympy
from sympy import Expr, S, Symbol

from marginalize.derivation import Derivation, derive
from marginalize.derivation.references import MAX_DIGITS, read_digits
from marginalize.errors import AccuracyError, ModelError, UndefinedError, unknown
from marginalize.model.averaging import (
    WRITTEN_OUT,
    Average,
    bounded,
    broadcast,
    in_global_context,
    written_out,
)
from marginalize.model.rows import Rows
from marginalize.precise import Reference
from marginalize.symbolic import special
from marginalize.symbolic.building import SYMPY_LOCK, names_in, substitute, symbol
from marginalize.symbolic.conditions import Condition, undecided
from marginalize.symbolic.expressions import declared_symbols, name_of
from marginalize.symbolic.nodes.expectation import Expectation
from marginalize.symbolic.numbers import RTOL, Floats
from marginalize.symbolic.points import Point, by_name, require_names
from marginalize.symbolic.record import Step, Subject

_MAX_WRITTEN_OUT = 2000  # as a last resort: the rules take some seconds over so many
_ROOM = 1e-3  # of a loose tolerance, asked of each row first: the rest is left for rows that cancel
_SHARP = 1e-15  # asked of each row in a last pass, which takes it to long double
_CURVATURE = 1.05  # covers the second order, where the first is below the tolerance
_GUARD_DIGITS = (3, 15, 60)  # tried in turn, while the averages cancel


@dataclass(frozen=True, repr=False)
class Pooled(Derivation):
    """A `Derivation` that is the function `outer` of some `averages`.

    Its error is that of `outer`, plus the averages' errors times the sizes of its partial derivatives. That
    is exact where `outer` is linear in them. Otherwise it is of first order, with a margin.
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
        digits = read_digits(digits)
        if certify and not self._is_linear:
            raise AccuracyError("an average over many rows can be certified, but not a function of averages")
        for working in dict.fromkeys(min(digits + guard, MAX_DIGITS) for guard in _GUARD_DIGITS):
            values, errors, methods = zip(
                *(average.reference(point, working, certify, method) for average in self.averages),
                strict=True,
            )
            full = {**point, **{a.name: value for a, value in zip(self.averages, values, strict=True)}}
            try:
                found = self._whole.reference(full, working, certify, method=method)
                slopes = [slope.reference(full, 3).value for slope in self._partials]
            except ModelError:
                continue  # the averages' errors may have carried it across a pole or below zero
            with special.context(64) as ctx:
                spread = ctx.fdot([abs(ctx.convert(slope)) for slope in slopes], map(ctx.convert, errors))
                error = (2 * spread + ctx.convert(found.error)) * (1 + ctx.mpf(2) ** -20)
                if error <= abs(ctx.convert(found.value)) * ctx.mpf(10) ** -digits / 2:
                    how = f"{methods[0]}, summed over rows"
                    return Reference(found.value, in_global_context(error), digits, how, certify)
        return self._written_out(method == "quadrature").reference(point, digits, certify, method=method)

    def _written_out(self, unsolved: bool) -> Derivation:
        """The ordinary sum, in which terms can cancel exactly, as those of a centred covariate do."""
        if sum(average.table.size for average in self.averages) > _MAX_WRITTEN_OUT:
            raise AccuracyError(
                f"the {self.subject.quantity} is zero or undefined, as far as its rows can tell"
            )
        try:
            with SYMPY_LOCK:
                sums = {
                    a.name: written_out(
                        a.row.problem if a.row.conditions or a.row.needs or unsolved else a.row.result,
                        a.table,
                    )
                    for a in self.averages
                }
                problem = substitute(self.outer, sums)
        except UndefinedError as error:
            raise ModelError(f"the {self.subject.quantity} is undefined: {error}") from None
        return derive(problem, self.subject, requirements=self.requirements, names=self.names)

    @cached_property
    def _logarithm(self) -> Derivation:
        return self._with(sympy.log(self.outer), self.averages, self.subject)

    def evaluate(self, at: Point | None = None, *, log: bool = False, rtol: float = RTOL) -> Any:
        """The values as float64, right to `rtol` relative. Those that cancel come from `reference`."""
        if log:
            return self._logarithm.evaluate(at, rtol=rtol)
        arrays, shape = broadcast(self, at, rtol)
        values, pending = np.empty(math.prod(shape)), np.arange(math.prod(shape))
        for of_rows in dict.fromkeys((max(RTOL, rtol * _ROOM), RTOL, _SHARP)):
            if len(pending):
                part = {name: array[pending] for name, array in arrays.items()}
                values[pending], error = self._doubles(part, len(pending), of_rows)
                pending = pending[~(error <= rtol * abs(values[pending]))]
        for index in pending:
            point = {name: array[index] for name, array in arrays.items()}
            missing = any(map(math.isnan, point.values()))
            digits = 3 - math.floor(math.log10(rtol))
            values[index] = math.nan if missing else float(self.reference(point, digits))
        return values.reshape(shape)[()]

    @np.errstate(all="ignore")
    def _doubles(self, arrays: Mapping[str, Floats], size: int, rtol: float) -> tuple[Floats, Floats]:
        totals, errors = zip(
            *(average.evaluate(arrays, size, rtol) for average in self.averages), strict=True
        )
        # An average that overflowed or underflowed tells nothing of a ratio or a logarithm.
        usable = np.all([np.isfinite(t) & (abs(t) > np.finfo(float).smallest_normal) for t in totals], axis=0)
        full = {**arrays}
        full.update({a.name: np.where(usable, t, np.nan) for a, t in zip(self.averages, totals, strict=True)})
        try:
            values, error = bounded(self._whole, full, rtol)
            for slope, own in zip(self._partials, errors, strict=True):
                error += _CURVATURE * abs(slope.evaluate(full)) * own
        except ModelError:
            # Rounding can put a sum of squares below zero. `reference` tells that from a real fault.
            return np.full(size, np.nan), np.full(size, np.inf)
        return values, error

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
