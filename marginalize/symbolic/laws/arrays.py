"""Reading a vector or a covariance matrix, by its name or by its entries."""

from collections.abc import Iterable, Mapping
from typing import Any

import sympy
from sympy import Basic, Expr

from marginalize.errors import ModelError
from marginalize.symbolic.building import names_in
from marginalize.symbolic.expressions import is_sequence, items_of, to_expr
from marginalize.symbolic.laws.parameters import read_list, read_symmetric
from marginalize.symbolic.parsing import parse
from marginalize.symbolic.vectors.matrices import array_of
from marginalize.symbolic.vectors.products import Listed, summands
from marginalize.symbolic.vectors.shapes import KINDS, groups_in, ranks_in, require_lengths


def listing(value: Any) -> Any:
    """Text such as "[1, 2]" as the list that it writes, and anything else as it is."""
    if isinstance(value, str) and value.lstrip().startswith("["):
        value = parse(value, lists=True)
    return [listing(entry) for entry in value.args] if isinstance(value, Listed) else value


def is_symbolic_matrix(value: Any) -> bool:
    return isinstance(value, sympy.MatrixExpr) and not isinstance(value, sympy.MatrixBase)


def read_array(value: Any, rank: int, what: str) -> Expr:
    """A vector (rank 1) or a symmetric matrix (rank 2): its entries, zero, or a sum of names."""
    if is_symbolic_matrix(value := listing(value)):
        found = array_of(value, to_expr)
    elif not is_sequence(value):
        found = to_expr(value)
    elif rank == 2:
        return Listed(*(Listed(*row) for row in read_symmetric(value, len(read_list(value, what)), what)))
    elif any(map(is_sequence, entries := read_list(flat(value), what))):
        raise ModelError(f"{what} is a vector, but it was given a matrix")
    else:
        return Listed(*map(to_expr, entries))
    try:
        list(summands(found, KINDS[rank][2:]))
    except ModelError as error:
        raise ModelError(f"{what} is {KINDS[rank]}: {error}") from None
    return found


def flat(value: Any) -> list[Any]:
    """The entries of a vector, which in SymPy may be a row or a column."""
    return list(value) if isinstance(value, sympy.MatrixBase) and 1 in value.shape else items_of(value)


def read_values(given: Mapping[str, Any], uses: Iterable[Basic]) -> dict[str, Expr]:
    """Values to put in place of names, each of the kind and the length that its `uses` call for."""
    ranks = ranks_in(*(uses := list(uses)))
    values = {n: read_array(v, ranks[n], n) if n in ranks else to_expr(v) for n, v in given.items()}
    if ranks:
        lengths = {name: len(value.args) for name, value in values.items() if isinstance(value, Listed)}
        require_lengths(groups_in(*uses), lengths)
        for name in values.keys() & ranks.keys() - lengths.keys():
            arrays = names_in(*(own for _, own in summands(values[name])))
            for own in sorted(arrays & names_in(*uses) - values.keys()):
                if ranks.get(own) != ranks[name]:
                    raise ModelError(
                        f"{name} is {KINDS[ranks[name]]}, but {own} is {KINDS[ranks.get(own, 0)]}"
                    )
    return values
