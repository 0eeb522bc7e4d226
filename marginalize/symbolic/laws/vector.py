"""The law of a normal or t effect that is a vector, and the scalar laws of its projections z'b."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import sympy
from sympy import Basic, Expr, S, Symbol

from marginalize.errors import ModelError
from marginalize.symbolic.building import locked, names_in, substitute, symbol
from marginalize.symbolic.conditions import Condition, undecided
from marginalize.symbolic.expressions import is_sequence, items_of, name_of, to_expr
from marginalize.symbolic.laws.arrays import is_symbolic_matrix, listing, read_array, read_values
from marginalize.symbolic.laws.base import Law
from marginalize.symbolic.nodes.binding import fresh_name
from marginalize.symbolic.numbers import Floats
from marginalize.symbolic.vectors.products import Listed, Product, Unit, entry_name, products_in
from marginalize.symbolic.vectors.shapes import SameLength, conforming, covariance, ranks_in

# The laws whose linear forms keep their kind: the keywords of the centre, and of what may be a matrix.
_KEYWORDS = {"Normal": ("mean", "cov"), "StudentT": ("loc", "scale")}


@dataclass(frozen=True)
class Projection:
    """The scalar effects that stand for the products of a vector effect, and their law if there are any."""

    effects: Mapping[Expr, Expr]
    laws: tuple[Law, ...]


class VectorLaw(Law):
    """centre + A e, where A A' = `matrix`, and e is spherical with the scalar law `unit` in each direction.

    The args are the effect, the centre, the matrix, which is 1 for the identity, and the unit.
    """

    @property
    def effect(self) -> Symbol:
        return self.effects[0]

    @property
    def centre(self) -> Expr:
        return self.args[1]

    @property
    def matrix(self) -> Expr:
        return self.args[2]

    @property
    def unit(self) -> Any:
        return self.args[3]

    @property
    def scale(self) -> Expr:
        """The scalar factor of the matrix."""
        return self.unit.matrix[0][0]

    @property
    def length(self) -> int | None:
        return next((len(own.args) for part in self.args[1:3] for own in part.atoms(Listed)), None)

    @property
    def ranked_parts(self) -> list[tuple[Basic, int]]:
        return [
            (self.effect, 1),
            (self.centre, 1),
            (self.matrix, 2),
            *((own, 0) for own in self.unit.args[1:]),
        ]

    @property
    def parameters(self) -> dict[str, Basic]:
        centre, spread = _KEYWORDS[type(self.unit).__name__]
        own = {**self.unit.parameters, centre: self.centre}
        if self.matrix != 1:
            own = {
                **{key: value for key, value in own.items() if key != "var"},
                spread: self.scale * self.matrix,
            }
        return own

    @property
    def title(self) -> str:
        return self.unit.title

    def _sympystr(self, printer: Any) -> str:
        return super()._sympystr(printer).replace(type(self).__name__, type(self.unit).__name__, 1)

    def requirements(self) -> Iterator[Condition]:
        yield from self.unit.requirements()
        yield from conforming(self.centre, self.matrix)
        yield covariance(self.matrix)

    def projection(self, parts: Sequence[Basic], taken: Collection[str], stem: str = "u") -> Projection:
        """The products with the effect in `parts`, as effects whose names are not `taken`."""
        products = [own for own in products_in(*parts) if self.effect in own.args]
        vectors = [own.ends[own.ends[0] == self.effect] for own in products]
        if other := next(
            (p for p, z in zip(products, vectors, strict=True) if p.matrix or z == self.effect), None
        ):
            if self.length is None:
                raise ModelError(
                    f"{self.effect} has no stated length, so it may enter only as in z'{self.effect}, not as "
                    f"in {other.written()}: give the entries of its law's matrix"
                )
            entries, law = self.written_out(self.length)
            return Projection({own: substitute(own, {self.effect.name: entries}) for own in products}, (law,))
        names: list[str] = []
        for i, z in enumerate(vectors, 1):
            own = entry_name(self.effect.name, z.index) if isinstance(z, Unit) else f"{stem}{i}"
            names.append(fresh_name(own if vectors[1:] or isinstance(z, Unit) else stem, [*taken, *names]))
        effects = list(map(symbol, names))
        laws = (self._along(vectors, effects),) if vectors else ()
        return Projection(dict(zip(products, effects, strict=True)), laws)

    def _along(self, vectors: Sequence[Expr], effects: Sequence[Symbol]) -> Law:
        matrix = [[self.scale * Product(z, self.matrix, w) for w in vectors] for z in vectors]
        return self.unit.like(effects, [Product(z, self.centre) for z in vectors], matrix)

    def written_out(self, length: int) -> tuple[Listed, Law]:
        """The entries as scalar effects, and their law."""
        entries = Listed.of_entries(self.effect.name, length)
        self.unit.read_effects(entries.args)
        return entries, self._along([Unit(i + 1, length) for i in range(length)], entries.args)

    def derivative(self, integrand: Expr, by: Symbol) -> Iterator[tuple[Expr, tuple[Law, ...]]]:
        # Only the law is to vary, though the name may stand in a projection too.
        held = symbol("`held")
        integrand = integrand.xreplace({by: held})
        found = self.projection([integrand], {own.name for own in integrand.atoms(Symbol)} | names_in(self))
        for law in found.laws:
            for term, laws in law.derivative(integrand.xreplace(found.effects), by):
                yield term.xreplace({held: by}), tuple(own.xreplace({held: by}) for own in laws)

    @locked
    def sample(self, size: int, at: Mapping[Any, Any] | None = None, *, seed: Any = None) -> Floats:
        """`size` random draws, a row each."""
        law = self.substituted(read_values({name_of(k): value for k, value in (at or {}).items()}, [self]))
        if missing := sorted(names_in(law)):
            raise ModelError(f"missing a value for {', '.join(missing)}")
        if law.length is None:
            raise ModelError(f"nothing states the length of {self.effect}: give its mean as a list")
        undecided(law.requirements())
        return law.written_out(law.length)[1].sample(size, seed=seed).reshape(size, -1)


def typed_vector_law(kind: type[Law], effects: Any, given: Mapping[str, Any]) -> VectorLaw | None:
    """The law that a call such as Normal("b", cov=G) means, if its arguments alone show a vector effect."""
    if kind.__name__ not in _KEYWORDS or (is_sequence(effects) and len(items_of(effects)) != 1):
        return None
    centre, spread = _KEYWORDS[kind.__name__]
    mean, matrix = (listing(given.get(key)) for key in (centre, spread))
    is_listed = is_sequence(matrix) and len(rows := items_of(matrix)) > 1 and all(map(is_sequence, rows))
    is_long = is_sequence(mean) and len(items_of(mean)) > 1
    if not (is_listed or is_long or any(is_symbolic_matrix(own) for own in (effects, mean, matrix))):
        return None
    scalar = {key: value for key, value in given.items() if key != centre}
    if is_symbolic_matrix(matrix):
        scale, matrix = matrix.as_coeff_mmul()
        scalar[spread] = scale if spread == "cov" else sympy.sqrt(scale)
        matrix = S.One if matrix.doit().is_Identity else read_array(matrix, 2, spread)
    elif is_listed or (matrix is not None and not is_sequence(matrix) and not to_expr(matrix).is_number):
        scalar[spread], matrix = 1, read_array(matrix, 2, spread)
    else:
        matrix = S.One
    unit = kind(name_of(items_of(effects)[0] if is_sequence(effects) else effects), **scalar)
    return VectorLaw.build(
        unit.effects, S.Zero if mean is None else read_array(mean, 1, centre), matrix, unit
    )


def _as_vector_law(law: Any) -> VectorLaw:
    """A law that was read as a scalar's, for an effect that stands in a product."""
    if type(law).__name__ not in _KEYWORDS or law.effects[1:]:
        raise ModelError(
            f"{law.title} is for numbers, but an effect in a product such as z'b is a vector: "
            "give it a Normal or StudentT law of its own"
        )
    (centre, spread), given = _KEYWORDS[type(law).__name__], law.parameters
    mean, matrix = read_array(list(law.centre) if law.typed.get(centre) else law.centre[0], 1, centre), S.One
    unit = law.func(law.args[0], sympy.Tuple(S.Zero), *law.args[2:])
    value = given.get(spread, law.matrix[0][0])
    if law.typed.get(spread):
        value = [[law.matrix[0][0]]]  # a list of one entry states the length
    if isinstance(value, list) or (spread in law.typed and not value.is_number):
        matrix, unit = read_array(value, 2, spread), law.like(law.effects, [S.Zero], [[S.One]])
    found = VectorLaw.build(law.effects, mean, matrix, unit)
    found.declared = law.declared
    return found


def with_vectors(laws: Iterable[Law], *uses: Basic) -> tuple[Law, ...]:
    """The laws, with a vector law for each effect that the expressions use as a vector."""
    laws = tuple(laws)
    if not has_vectors(*uses, *laws):
        return laws
    ranks = ranks_in(*uses)
    laws = tuple(
        law
        if isinstance(law, VectorLaw) or not ranks.keys() & names_in(*law.effects)
        else _as_vector_law(law)
        for law in laws
    )
    ranks_in(*uses, *laws)
    for law in (law for law in laws if isinstance(law, VectorLaw)):
        law.projection(uses, ())
    return laws


def has_vectors(*parts: Basic) -> bool:
    return any(part.has(Product, VectorLaw, SameLength) for part in parts)


def shape_requirements(*parts: Basic) -> Iterator[Condition]:
    """That the factors of each product fit. An effect's law among the parts speaks for the effect."""
    if not has_vectors(*parts):
        return
    ranks_in(*parts)
    products = products_in(*parts)
    laws = sorted({law for part in parts for law in part.atoms(VectorLaw)}, key=str)
    effects = {law.effect for law in laws}
    for own in products:
        yield from conforming(*own.args) if effects.isdisjoint(own.args) else ()
        yield from [] if own.matrix is None else [covariance(own.matrix)]
    for law in laws:
        partners = (factor for own in products if law.effect in own.args for factor in own.args)
        yield from conforming(law.centre, law.matrix, *(own for own in partners if own not in effects))
