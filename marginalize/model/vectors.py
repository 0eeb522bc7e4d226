"""Design matrices in data. They fix the vectors' lengths, so there a vector is written out by its entries."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import count, takewhile
from typing import Any

import numpy as np
from sympy import Basic, Expr, S

from marginalize.data.columns import named_columns
from marginalize.derivation.vectors import entries_of
from marginalize.errors import ModelError
from marginalize.model.effects import linear_form
from marginalize.model.structure import Structure
from marginalize.symbolic.building import names_in, substitute, symbol
from marginalize.symbolic.expressions import is_sequence, items_of, name_of, to_expr
from marginalize.symbolic.laws.vector import VectorLaw
from marginalize.symbolic.vectors.products import Listed, Product, direction, entry_name, products_in
from marginalize.symbolic.vectors.shapes import groups_in, ranks_in, require_lengths


def split_columns(data: Any, uses: Iterable[Basic]) -> tuple[Any, dict[str, Listed]]:
    """The data with a column for each entry of a vector, and those vectors in terms of the columns.

    A vector x comes as a matrix with a row for each row of the data, or as the columns x[1], x[2] and so on.
    """
    if not (ranks := ranks_in(*(uses := list(uses)))):
        return data, {}
    columns, vectors = named_columns(data), {}
    for name, rank in sorted(ranks.items()):
        if name in columns:
            matrix = entries_of(name, columns.pop(name), 1)
            if rank != 1 or matrix.ndim != 2:
                what = "a matrix, with a row for each row of the data" if rank == 1 else "given at the point"
                raise ModelError(f"{name} is not one column of numbers: it must be {what}")
            own = {entry_name(name, i): column for i, column in enumerate(matrix.T, 1)}
            if both := own.keys() & columns.keys():
                raise ModelError(f"the data have both {name} and {min(both)}")
            columns.update(own)
        length = sum(1 for _ in takewhile(lambda i: entry_name(name, i) in columns, count(1)))  # noqa: B023
        if length < sum(key.startswith(f"{name}[") for key in columns):
            raise ModelError(f"the data have no column {entry_name(name, length + 1)}")
        if length:
            vectors[name] = Listed.of_entries(name, length)
    require_lengths(groups_in(*uses), {name: len(own.args) for name, own in vectors.items()})
    return columns, vectors


def with_entries(model: Structure, data: Any) -> tuple[Structure, Any]:
    """The model and the data in scalars, as far as the data give vectors. So an effect b is b[1], b[2]."""
    data, vectors = split_columns(data, model.uses)
    if not vectors and not any(isinstance(law, VectorLaw) for law in model.random):
        return model, data
    lengths = require_lengths(groups_in(*model.uses), {n: len(own.args) for n, own in vectors.items()})
    # A column of ones is the intercept.
    values: dict[str, Expr] = {
        name: Listed(*(S.One if np.all(data[x.name] == 1) else x for x in own.args))
        for name, own in vectors.items()
    }
    laws = []
    for law in model.random:
        if isinstance(law, VectorLaw) and (length := law.length or lengths.get(law.effect.name)):
            values[law.effect.name], law = law.written_out(length)
        laws.append(law)
    return replace(model, random=tuple(laws)).with_values(values), data


def in_entries(expr: Any, model: Structure, written: Structure) -> Any:
    """A user's expression in the effects of `model`, in those of `written`, which `with_entries` gave."""
    sizes = {name: sum(own.startswith(f"{name}[") for own in written.effects) for name in model.effects}
    values = {name: Listed.of_entries(name, size) for name, size in sizes.items() if size}
    if not values:
        return expr
    read = to_expr(expr)
    if whole := names_in(read).intersection(values).difference(ranks_in(read)):
        raise ModelError(f"{min(whole)} is a vector: name an entry, such as {entry_name(min(whole), 1)}")
    return substitute(read, values)


def for_coefficients(model: Structure, design: Any) -> tuple[Structure, Any]:
    """The model in scalar covariates. The coefficient of a vector that is only named is a vector too."""
    if hasattr(design, "items"):
        return with_entries(model, design)
    named = set(map(name_of, items_of(design) if is_sequence(design) else [design]))
    if not (vectors := sorted(named & ranks_in(*model.uses).keys())):
        return model, design
    x = symbol(vectors[0])
    products = [own for own in products_in(*model.uses) if x in own.args]
    along = {own: x * Product(*(direction(1) if f == x else f for f in own.args)) for own in products}
    changed = replace(model, predictor=model.predictor.xreplace(along))
    elsewhere = names_in(model.given.extra, *model.random) | model.family.names | model.link.names
    if (
        vectors[1:]
        or x.name in elsewhere
        or any(own.args.count(x) > 1 or names_in(own).intersection(model.effects) for own in products)
        or not linear_form(changed.predictor, [x.name])
    ):
        raise ModelError(f"the coefficients of {' and '.join(vectors)} depend on the design: give its rows")
    return changed, design
