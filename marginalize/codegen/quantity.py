"""What code generation needs to know of a quantity."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any, Protocol, TypeVar

from sympy import Expr

from marginalize.precise import Reference
from marginalize.symbolic.conditions import Condition
from marginalize.symbolic.record import Subject

T = TypeVar("T")
References = Callable[[Mapping[str, Any], int], Reference]  # the value at a point, to so many digits


class Quantity(Protocol):
    """A solved problem whose inputs are doubles."""

    @property
    def subject(self) -> Subject: ...

    @property
    def result(self) -> Expr: ...

    @property
    def conditions(self) -> tuple[Condition, ...]: ...

    @property
    def requirements(self) -> tuple[Condition, ...]: ...

    @property
    def needs(self) -> tuple[Expr, ...]:
        """What must have a value too, though the result no longer shows it."""

    @property
    def names(self) -> frozenset[str]:
        """What a point may name."""

    @property
    def inputs(self) -> frozenset[str]:
        """What a point must name."""

    @property
    def unsolved(self) -> "Quantity":
        """The same quantity as integrals, with no closed form."""

    def at_zero(self, names: frozenset[str]) -> "Quantity":
        """The quantity derived again with these names zero."""

    def memo(self, key: Hashable, make: Callable[[], T]) -> T:
        """What `make` gives, kept under `key`."""
