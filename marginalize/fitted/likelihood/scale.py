"""The scale on which the likelihood is maximised, which has no boundary.

A positive parameter is the exponential of its working value. The effects are mean + L u for standard normal
u, and the entries of L have free signs, so a variance of zero is an ordinary point of the likelihood.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import sympy
from sympy import Expr, S, Symbol

from marginalize.errors import AccuracyError, ModelError
from marginalize.fitted.design.doubles import derivative, evaluate
from marginalize.model import GLMM
from marginalize.symbolic.building import names_in, substitute, symbol
from marginalize.symbolic.laws import Normal
from marginalize.symbolic.numbers import Floats

MAX_EFFECTS = 3
_ENTRY = symbol("#entry")
_ROUNDING = 1e-11
_INSIDE = 1 - 2.0**-46  # keeps a correlation of 1 from being rounded to just above it


@dataclass(frozen=True)
class Entry:
    """A covariance that settles the parameter `name`, whose working value is that entry of L."""

    name: str
    row: int
    column: int
    formula: Expr
    roots: tuple[Expr, ...]  # the parameter, given this covariance and the parameters of earlier entries


@dataclass(frozen=True)
class Scale:
    """Working values are an array in the order of `names`, and stand under the same names in expressions."""

    names: tuple[str, ...]
    factor: tuple[tuple[Expr, ...], ...]  # L
    entries: tuple[Entry, ...]  # of the matrices that are free, however the user wrote them
    spreads: Mapping[str, int]  # the working values on the diagonal of L, with their rows
    logged: frozenset[str]
    squared: frozenset[str]
    order: tuple[int, ...]  # of the effects, in which the free part of L is lower triangular

    @property
    def replacements(self) -> dict[str, Expr]:
        """The user's parameters in terms of working values, apart from those of `entries`."""
        return {n: sympy.exp(symbol(n)) for n in self.logged} | {n: symbol(n) ** 2 for n in self.squared}

    def working(self, given: Mapping[str, float]) -> dict[str, float]:
        """The working values that the given values of the user's parameters settle."""
        values = {name: value for name, value in given.items() if all(e.name != name for e in self.entries)}
        for name in values.keys() & {*self.logged, *self.spreads}:
            if values[name] < 0 or (name in self.logged and not values[name]):
                raise ModelError(f"the start of {name} must be positive")
        values |= {name: float(np.log(values[name])) for name in self.logged & values.keys()}
        values |= {name: float(np.sqrt(values[name])) for name in self.squared & values.keys()}
        if self.entries and all(entry.name in given for entry in self.entries):
            arrays = {name: np.float64(value) for name, value in given.items()}
            matrix = np.eye(len(self.factor))
            for entry in self.entries:
                matrix[[entry.row, entry.column], [entry.column, entry.row]] = evaluate(entry.formula, arrays)
            lower, pivoted = np.empty_like(matrix), np.ix_(self.order, self.order)
            try:
                lower[pivoted] = np.linalg.cholesky(matrix[pivoted])
            except np.linalg.LinAlgError:
                return values  # from the boundary there is no way off, so the usual start serves better
            values |= {entry.name: float(lower[entry.row, entry.column]) for entry in self.entries}
        return values

    def natural(self, working: Floats) -> tuple[Floats, Floats]:
        """The user's parameters, and their Jacobian in the working values."""
        values, slopes = working.copy(), np.ones(len(working))
        for index, (name, value) in enumerate(zip(self.names, working, strict=True)):
            if name in self.logged:
                values[index] = slopes[index] = np.exp(value)
            elif name in self.squared:
                values[index], slopes[index] = value**2, 2 * value
            elif name in self.spreads:
                values[index], slopes[index] = abs(value), np.sign(value)
        jacobian = np.diag(slopes)
        if self.entries:
            places = [self.names.index(entry.name) for entry in self.entries]
            values[places], jacobian[np.ix_(places, places)] = self._from_factor(working[places])
        return values, jacobian

    def _from_factor(self, working: Floats) -> tuple[Floats, Floats]:
        """Solve G(parameters) = L L' entry by entry; the Jacobian follows from dG = dL L' + L dL'."""
        rows, columns = np.array([(entry.row, entry.column) for entry in self.entries]).T
        steps = np.zeros((len(working), len(self.factor), len(self.factor)))
        steps[np.arange(len(working)), rows, columns] = 1
        lower = np.tensordot(working, steps, 1)
        matrix, changes = lower @ lower.T, steps @ lower.T + lower @ steps.transpose(0, 2, 1)
        targets = matrix[rows, columns] * np.where(rows == columns, 1, _INSIDE)
        found: dict[str, np.float64] = {}
        for entry, target in zip(self.entries, targets, strict=True):
            roots = [float(evaluate(root, {**found, _ENTRY.name: target})) for root in entry.roots]
            # A correlation with an effect of variance zero is 0/0, and any value will do.
            found[entry.name] = np.float64(max(filter(np.isfinite, roots), default=0) + 0.0)
        sizes = np.sqrt(matrix[rows, rows] * matrix[columns, columns])
        reached = np.array([evaluate(entry.formula, found) for entry in self.entries])
        if not (abs(reached - targets) <= 1e-9 * sizes).all():
            raise AccuracyError(
                f"no values of {', '.join(found)} give the effects' estimated covariance "
                f"{matrix.round(6).tolist()}: write the law with a plain sd or cov"
            )
        sizes[sizes == 0] = 1
        forward = np.array([[evaluate(derivative(e.formula, n), found) for n in found] for e in self.entries])
        forward = np.nan_to_num(forward / sizes[:, None], posinf=0, neginf=0)
        norms = np.linalg.norm(forward, axis=0)
        norms[norms == 0] = 1
        jacobian = np.linalg.lstsq(forward / norms, changes[:, rows, columns].T / sizes[:, None])[0]
        # A correlation of 1 does not move with what is left of L, but for rounding.
        jacobian[abs(jacobian) < _ROUNDING * abs(jacobian).max(axis=0)] = 0
        return np.array(list(found.values())), jacobian / norms[:, None]


def working_scale(model: GLMM, names: tuple[str, ...], order: tuple[int, ...]) -> Scale:
    laws = [law for law in model.random if isinstance(law, Normal)]
    if len(laws) < len(model.random) or not 1 <= len(model.effects) <= MAX_EFFECTS:
        raise ModelError(f"the built-in fitter takes from 1 to {MAX_EFFECTS} effects, with Normal laws")
    factor = [[S.Zero] * len(model.effects) for _ in model.effects]
    entries: list[Entry] = []
    spreads: dict[str, int] = {}
    squared: set[str] = set()
    used = names_in(model.predictor, model.given.extra, *(mean for law in laws for mean in law.centre))
    used |= model.family.names | model.link.names
    for law in laws:
        first = model.effects.index(law.effects[0].name)
        own = set(names) - used - names_in(*(other for other in laws if other is not law))
        if free := _free_entries(law, own, first, order):
            entries += free
            spreads |= {entry.name: entry.row for entry in free if entry.row == entry.column}
            for entry in free:
                factor[entry.row][entry.column] = symbol(entry.name)
            continue
        # With positive symbols sqrt(t**2) is t, which goes smoothly through zero.
        signed = {}
        for i, row in enumerate(law.matrix):
            base, exponent = row[i].as_base_exp()
            if base.is_Symbol and base.name in names and exponent in (1, 2):
                spreads[base.name] = first + i
                squared |= {base.name} if exponent == 1 else set()
                signed[base.name] = Symbol(base.name, positive=True) ** (2 // exponent)
        for i, row in enumerate(law.substituted(signed).cholesky()):
            factor[first + i][first : first + len(row)] = [
                substitute(value, {name: symbol(name) for name in signed}) for value in row
            ]
    bounds = [c.holds for c in model.family.requirements()]
    logged = {name for name in names if (symbol(name) > 0) in bounds or (symbol(name) >= 0) in bounds}
    logged -= names_in(*laws)
    return Scale(
        names,
        tuple(map(tuple, factor)),
        tuple(entries),
        spreads,
        frozenset(logged),
        frozenset(squared),
        order,
    )


def _free_entries(law: Normal, own: set[str], first: int, order: tuple[int, ...]) -> list[Entry]:
    """The entries, in an order in which each brings one new parameter; none unless the matrix is free.

    It is free if it is made of full blocks, with a parameter for each entry that nothing else uses.
    """
    pattern = np.array([[value != 0 for value in row] for row in law.matrix])
    if not names_in(law.matrix) <= own or not np.array_equal(pattern @ pattern, pattern):
        return []
    left = [(int(i), int(j)) for i, j in np.argwhere(np.tril(pattern))]
    entries: list[Entry] = []
    while left:
        unknown = {(i, j): names_in(law.matrix[i][j]) - {entry.name for entry in entries} for i, j in left}
        i, j = min(left, key=lambda place: len(unknown[place]))
        if len(unknown[i, j]) != 1:
            return []
        (name,), formula = unknown[i, j], law.matrix[i][j]
        try:
            roots = sympy.solve(formula - _ENTRY, symbol(name), simplify=False, check=False)
        except NotImplementedError:
            return []
        if not (real := tuple(root for root in roots if not root.has(sympy.I, sympy.LambertW))):
            return []
        column, row = sorted((first + i, first + j), key=order.index)
        entries.append(Entry(name, row, column, formula, real))
        left.remove((i, j))
    return entries
