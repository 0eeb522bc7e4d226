"""SymPy's matrix expressions as products."""

from collections.abc import Callable, Mapping
from itertools import product
from typing import Any

import sympy
from sympy import Add, Basic, Expr, MatrixExpr, MatrixSymbol, Mul, S
from sympy.matrices.expressions.matexpr import MatrixElement

from marginalize.errors import ModelError
from marginalize.symbolic.building import symbol
from marginalize.symbolic.vectors.products import Listed, Product, Unit, is_direction

Scalars = Callable[[Basic], Any]  # reads an ordinary expression
Chain = tuple[Expr, tuple[Basic, ...]]  # a scalar times a product of matrices

MATRIX_NODES = (MatrixExpr, MatrixElement, sympy.Trace, sympy.Determinant, sympy.DotProduct)


def is_matrix_node(node: Basic) -> bool:
    return isinstance(node, MATRIX_NODES) or (isinstance(node, sympy.Sum) and node.has(MatrixElement))


def scalar_of(node: Basic, read: Scalars) -> Expr:
    """A 1 by 1 matrix expression, or an entry, trace or dot product that is a number."""
    if isinstance(node, sympy.Sum):
        return _summed(node, read)
    if isinstance(node, sympy.DotProduct):
        left, right = (side.T if side.rows == 1 else side for side in node.args)
        node = left.T * right
    elif isinstance(node, MatrixElement) and isinstance(node.parent, MatrixSymbol):
        return _entry(node)
    elif not isinstance(node, MatrixExpr):
        node = node.args[0]
    if node.shape != (1, 1):
        raise ModelError(
            f"expected a number such as x.T*beta, but {str(node)[:60]} has the shape {node.shape}"
        )
    return Add(*(scale * _joined(chain, read) for scale, chain in _chains(node, read)))


def array_of(node: MatrixExpr, read: Scalars) -> Expr:
    """A vector or a matrix, as a sum of multiples of names."""
    terms = _chains(node, read)
    if any(len(chain) > 1 for _, chain in terms):
        raise ModelError(f"expected a vector or a matrix by name, got the product {str(node)[:60]}")
    return Add(*(scale * _factor(chain[0], read) if chain else scale for scale, chain in terms))


def _chains(node: Basic, read: Scalars) -> list[Chain]:
    """The expression multiplied out."""
    if isinstance(node, sympy.Transpose) and not isinstance(node.arg, MatrixSymbol):
        return [(scale, tuple(own.T for own in chain[::-1])) for scale, chain in _chains(node.arg, read)]
    if isinstance(node, sympy.MatAdd):
        return [chain for arg in node.args for chain in _chains(arg, read)]
    if isinstance(node, sympy.MatMul):
        choices = product(*(_chains(arg, read) for arg in node.args))
        return [(Mul(*(s for s, _ in each)), tuple(m for _, own in each for m in own)) for each in choices]
    if isinstance(node, sympy.MatPow) and node.shape == (1, 1):
        return [(scalar_of(node.base, read) ** read(node.exp), ())]
    if isinstance(node, sympy.Identity | sympy.ZeroMatrix):
        return [(S(int(node.is_Identity)), ())]
    if isinstance(node, sympy.MatrixBase) and node.shape == (1, 1):
        return [(read(node[0]), ())]
    return [(S.One, (node,))] if isinstance(node, MatrixExpr) else [(read(node), ())]


def _joined(chain: tuple[Basic, ...], read: Scalars) -> Expr:
    """A row, at most one matrix, and a column; or several such numbers in a row."""
    factors, run = [], []
    for matrix in chain:
        run.append(_factor(matrix, read))
        if matrix.cols != 1:
            continue
        if len(run) > 3:
            raise ModelError(f"a product takes at most one matrix between its vectors: {Mul(*chain)}")
        factors.append(Product(*run) if run[1:] else run[0])
        run = []
    return Mul(*factors)


def _factor(matrix: Basic, read: Scalars) -> Expr:
    matrix = matrix.arg if isinstance(matrix, sympy.Transpose) else matrix
    if isinstance(matrix, MatrixSymbol):
        if 1 not in matrix.shape and matrix.rows != matrix.cols:
            raise ModelError(
                f"{matrix} is neither a vector nor a covariance matrix: its shape is {matrix.shape}"
            )
        return symbol(matrix.name)
    if not isinstance(matrix, sympy.MatrixBase):
        raise ModelError(f"a product takes vectors and covariance matrices, not {str(matrix)[:60]}")
    if 1 in matrix.shape:
        return Listed(*map(read, matrix))
    return Listed(*(Listed(*map(read, row)) for row in matrix.tolist()))


def _entry(element: MatrixElement) -> Expr:
    name, places = symbol(element.parent.name), zip(element.indices, element.parent.shape, strict=True)
    if not all(index.is_Integer and index >= 0 for index in element.indices):
        raise ModelError(f"an entry needs whole numbers as its indices, unlike {element}")
    units = [Unit(index + 1, size if S(size).is_Integer else 0) for index, size in places if size != 1]
    return Product(units[0], name, *units[1:]) if units else name


def _summed(total: sympy.Sum, read: Scalars) -> Expr:
    """SymPy writes the entry of x.T*beta as a sum over an index, where the length is a symbol."""
    sizes = {index: last + 1 for index, first, last in total.limits if first == 0}
    terms = []
    for term in Add.make_args(sympy.expand(total.function)):
        scale, rest = term.as_independent(*total.variables, as_Add=False)
        powers = rest.as_powers_dict().items()
        elements = [own for own, count in powers if count.is_Integer and count > 0 for _ in range(count)]
        if Mul(*elements) != rest or not _is_product(elements, sizes) or len(sizes) < len(total.limits):
            raise ModelError(f"expected an inner product or a quadratic form, got {str(total)[:60]}")
        first, second, *middle = sorted(elements, key=lambda own: 1 not in own.parent.shape)
        terms.append(read(scale) * Product(*(_factor(own.parent, read) for own in (first, *middle, second))))
    return Add(*terms)


def _is_product(elements: list[Expr], sizes: dict[Expr, Expr]) -> bool:
    """Whether two vectors are joined by one index, or through a matrix by two, over their whole length."""
    if len(elements) != len(sizes) + 1 or not all(isinstance(own, MatrixElement) for own in elements):
        return False
    running = [[p for p in zip(own.indices, own.parent.shape, strict=True) if p[1] != 1] for own in elements]
    every = list(sizes.items())
    vectors = [places[0] for places in running if len(places) == 1]
    matrices = [set(places) for places in running if len(places) == 2]
    return len(vectors) == 2 and set(vectors) == set(every) and all(own == set(every) for own in matrices)


def in_matrix_symbols(expr: Expr, declared: Mapping[str, Basic]) -> Expr:
    """With each product that holds one of the user's matrix symbols as an entry of a matrix expression."""
    found = {}
    for own in expr.atoms(Product):
        given = {x: m for x in own.free_symbols if isinstance(m := declared.get(x.name), MatrixSymbol)}
        if not given or any(is_direction(x.name) for x in own.free_symbols):
            continue
        length = next(m.cols if m.rows == 1 else m.rows for m in given.values())
        left, right = (
            given.get(end, MatrixSymbol(end.name, length, 1)) if end.is_Symbol else None for end in own.ends
        )
        factors = [] if left is None else [left if left.rows == 1 else left.T]
        if own.matrix is not None:
            factors.append(given.get(own.matrix, MatrixSymbol(own.matrix.name, length, length)))
        factors += [] if right is None else [right if right.cols == 1 else right.T]
        row, column = (end.index - 1 if isinstance(end, Unit) else 0 for end in own.ends)
        whole = sympy.MatMul(*factors) if factors[1:] else factors[0]
        is_turned = isinstance(whole, sympy.Transpose)
        found[own] = whole.arg[column, row] if is_turned else MatrixElement(whole, row, column)
    return expr.xreplace(found)
