"""Marginal coefficients: those of a regression of the population's mean, such as GEE estimates."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from math import prod
from typing import Any

import numpy as np
import sympy
from sympy import Add, Expr, S
from sympy.polys.matrices import DomainMatrix

from marginalize.data import aligned
from marginalize.derivation import Derivation, Provisos, derive
from marginalize.errors import ModelError, unknown
from marginalize.model.effects import effect_names, linear_form
from marginalize.model.quantities.means import link_mean, unit_means
from marginalize.model.row_averages import WRITTEN_OUT, in_rows, over_rows, read_table
from marginalize.model.structure import Structure
from marginalize.render.phrases import Phrase, maths
from marginalize.symbolic.building import names_in, substitute, symbol
from marginalize.symbolic.expressions import is_sequence, items_of, name_of, to_expr
from marginalize.symbolic.nodes.row_table import Column, RowTable, exactly
from marginalize.symbolic.numbers import point_number
from marginalize.symbolic.points import Point
from marginalize.symbolic.record import Subject, Target
from marginalize.symbolic.vectors.projecting import project

INTERCEPT = "intercept"
_SHOWN_DIGITS = 6


@dataclass(frozen=True, repr=False, eq=False)
class Coefficients(Mapping[str, Derivation]):
    """Each term's coefficient. `lack_of_fit` is the root mean square residual on the link scale."""

    terms: Mapping[str, Derivation]
    lack_of_fit: Derivation
    exact: bool  # the link-scale mean is linear in the terms, whatever the design

    def __getitem__(self, term: str) -> Derivation:
        if term not in self.terms and isinstance(term, str | Expr):
            term = _label(to_expr(term))
        return self.terms[term]

    def __iter__(self) -> Iterator[str]:
        return iter(self.terms)

    def __len__(self) -> int:
        return len(self.terms)

    def table(self, at: Point | None = None) -> str:
        """The coefficients and the lack of fit as text, at any values of the parameters."""
        rows = [(term, _shown(coefficient, at)) for term, coefficient in self.terms.items()]
        how = "exact" if self.exact else "projected on the design"
        misfit = [] if self.exact else [("lack of fit (RMS, link scale)", _shown(self.lack_of_fit, at))]
        return aligned([("term", f"population-averaged coefficient, {how}"), *rows, *misfit])

    def __repr__(self) -> str:
        return self.table()


def _shown(quantity: Derivation, at: Point | None) -> str:
    if not at and quantity.inputs:
        if quantity.is_closed_form:
            return maths(quantity.result).strip("`")
        return f"a function of {', '.join(sorted(quantity.inputs))}"
    return f"{quantity.evaluate(at, rtol=10.0 ** -(_SHOWN_DIGITS + 2)): .{_SHOWN_DIGITS}g}"


def _label(term: Expr) -> str:
    return INTERCEPT if term == 1 else maths(term).strip("`")


def _by_term(expr: Expr, covariates: Sequence[str]) -> dict[Expr, Expr]:
    """The expression as coefficients, free of the covariates, of terms that hold the covariates."""
    found: dict[Expr, Expr] = {}
    for product in Add.make_args(sympy.expand(expr, power_exp=False, power_base=False, log=False)):
        coefficient, term = product.as_independent(*map(symbol, covariates), as_Add=False)
        if product != 0:
            found[term] = found.get(term, S.Zero) + coefficient
    return {term: found[term] for term in sorted(found, key=lambda term: (sympy.count_ops(term), str(term)))}


def _combination(expr: Expr, terms: Sequence[Expr], covariates: Sequence[str]) -> list[Expr] | None:
    """The coefficients with which the terms add up to `expr`, if there are any."""
    *parts, target = (_by_term(part, covariates) for part in (*terms, expr))
    basis = list(dict.fromkeys(term for part in (*parts, target) for term in part))
    matrix = sympy.Matrix([[part.get(term, 0) for part in parts] for term in basis])
    wanted = sympy.Matrix([target.get(term, 0) for term in basis])
    if len(pivots := list(matrix.T.rref()[1])) < len(terms):
        raise ModelError("one of the terms is a combination of the others")
    solution = matrix[pivots, :].inv() * wanted[pivots, :]
    return list(solution) if not any(sympy.expand(gap) != 0 for gap in matrix * solution - wanted) else None


def marginal_coefficients(
    model: Structure, design: Any, terms: Any = None, weights: Any = None
) -> Coefficients:
    table = read_table(design, model.names, weights) if hasattr(design, "items") else None
    covariates = _covariates(model, design, weights) if table is None else list(table.columns)
    columns = _terms(model, terms, covariates)
    mean = link_mean(model)
    if mean.is_closed_form and not any(names_in(c.holds).intersection(covariates) for c in mean.conditions):
        formula = substitute(mean.result, {name: symbol(name) for name in mean.names})
        if table is None and terms is None:
            # Under the log link, a random slope adds powers of its covariate.
            added = _by_term(formula, covariates)
            columns += [t for t in added if t not in columns and t.is_polynomial()]
        if (values := _combination(formula, columns, covariates)) is not None:
            return _exact(model, mean, dict(zip(columns, values, strict=True)), covariates)
    if table is None:
        raise ModelError(
            f"averaging does not keep this model linear on the {model.link.name} scale, so its marginal "
            "coefficients depend on the design: give rows of the covariates"
        )
    return _projected(model, columns, table)


def _covariates(model: Structure, design: Any, weights: Any) -> list[str]:
    if weights is not None:
        raise ModelError("weights go with rows of data: give those as a DataFrame or a mapping of columns")
    names = [name_of(name) for name in (items_of(design) if is_sequence(design) else [design])]
    for name in names:
        if name not in model.names:
            raise unknown("covariate", name, sorted(model.names))
    return names


def _terms(model: Structure, terms: Any, covariates: Sequence[str]) -> list[Expr]:
    if terms is not None:
        listed = [S.One, *map(to_expr, items_of(terms) if is_sequence(terms) else [terms])]
    elif form := linear_form(*_in_scalar_effects(model)):
        listed = [S.One, *_by_term(form[0], covariates)]
    else:
        raise ModelError(
            "the predictor is not linear in its effects, so it has no fixed terms: give the terms"
        )
    for term in listed:
        if others := names_in(term).difference(covariates):
            raise ModelError(
                f"the term {_label(term)} holds {min(others)}, which is no covariate of the design"
            )
    if symbol(INTERCEPT) in listed:
        raise ModelError(f"a covariate named {INTERCEPT} would be mistaken for the {INTERCEPT}: rename it")
    return list(dict.fromkeys(listed))


def _in_scalar_effects(model: Structure) -> tuple[Expr, tuple[str, ...]]:
    (predictor,), laws, _ = project([model.predictor], model.random)
    return predictor, effect_names(laws)


def _subject(model: Structure, term: Expr, *notes: str) -> Subject:
    quantity = INTERCEPT if term == 1 else f"coefficient of {maths(term)}"
    return model.subject(quantity, r"\beta^{\mathrm{M}}", target=Target.POPULATION, notes=notes)


def _misfit_subject(model: Structure, *notes: str) -> Subject:
    return model.subject("lack of fit of the marginal coefficients", r"\mathrm{RMS}", notes=notes)


def _exact(
    model: Structure, mean: Derivation, values: Mapping[Expr, Expr], covariates: Sequence[str]
) -> Coefficients:
    note = Phrase.of(
        "On the link scale the population's mean is ", mean.result, ", so the coefficients are exact."
    )
    names = model.names.difference(covariates)
    required = [requirement for requirement in model.requirements if names_in(requirement.holds) <= names]

    def coefficient(value: Expr, subject: Subject) -> Derivation:
        # A coefficient exists only where the mean does.
        return derive(
            value,
            subject,
            requirements=required,
            names=names,
            declared=model.declared,
            provisos=Provisos((mean.problem,)),
        )

    terms = {_label(term): coefficient(value, _subject(model, term, note)) for term, value in values.items()}
    return Coefficients(terms, coefficient(S.Zero, _misfit_subject(model, note)), exact=True)


def _design_column(term: Expr, table: RowTable) -> tuple[list[Fraction], bool]:
    """A term's values in the rows, and whether they had to be rounded to doubles, as log(x) is."""
    polynomial = term.as_poly(*map(symbol, table.columns)) if term.is_polynomial() else None
    if polynomial is None or not all(factor.is_Rational for factor in polynomial.coeffs()):
        values = derive(term, names=table.columns).evaluate(table.columns)
        return exactly(values), bool(np.any(values % 1))
    parts = [(point_number(factor), powers) for powers, factor in polynomial.terms()]
    return [
        sum((factor * prod(map(pow, point.values(), powers)) for factor, powers in parts), Fraction())
        for point in table.points
    ], False


def _projected(model: Structure, terms: Sequence[Expr], table: RowTable) -> Coefficients:
    """Least squares: beta = E[t t']^-1 E[t y] over the rows, with an exact inverse.

    So each coefficient is the average of y = g(E[Y]) times a known multiplier for each row.
    """
    design, rounded = zip(*(_design_column(term, table) for term in terms), strict=True)
    matrix = np.array(design, dtype=object)
    gram = (matrix * np.array(table.shares, dtype=object)) @ matrix.T
    gram = DomainMatrix.from_Matrix(sympy.Matrix(gram.tolist())).to_field()
    if redundant := sorted(set(range(len(terms))) - set(gram.rref()[1])):
        raise ModelError(
            f"in these rows the term {_label(terms[redundant[0]])} is a combination of the others"
        )
    inverse = gram.inv().to_Matrix()
    fractions = np.array([[point_number(x) for x in row] for row in inverse.tolist()], dtype=object)
    y, factor = model.link.forward(*unit_means(model)), model.unused_name("c")

    def weighted(multipliers: Column) -> Expr:
        return over_rows(symbol(factor) * y, RowTable({**table.columns, factor: multipliers}, table.weights))

    notes = [f"The mean on the link scale is projected by least squares, over {table.size:,} distinct rows."]
    notes += [f"In each row, {maths(symbol(factor))} is the least-squares multiplier."] * (
        table.size > WRITTEN_OUT
    )
    notes += [
        f"The design holds {maths(t)} rounded to doubles." for t, r in zip(terms, rounded, strict=True) if r
    ]
    required, names = in_rows(model.population_requirements, table), model.names.difference(table.columns)
    betas = [weighted(multipliers) for multipliers in fractions @ matrix]
    coefficients = {
        _label(term): model.derive(beta, _subject(model, term, *notes), required, names)
        for term, beta in zip(terms, betas, strict=True)
    }
    square = S.Zero
    if table.size > len(terms):
        explained = sympy.Matrix(betas).T * gram.to_Matrix() * sympy.Matrix(betas)
        square = over_rows(y**2, table) - explained[0]
    misfit = model.derive(sympy.sqrt(square), _misfit_subject(model, *notes), required, names)
    return Coefficients(coefficients, misfit, exact=False)
