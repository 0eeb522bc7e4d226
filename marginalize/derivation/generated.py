"""A quantity as code generation sees it: with its inputs taken to be doubles."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from marginalize.derivation.references import reference
from marginalize.derivation.solved import Solved
from marginalize.precise import Reference
from marginalize.render.reports import console
from marginalize.symbolic.points import Point


@dataclass(frozen=True)
class Source:
    solved: Solved

    def __getattr__(self, name: str) -> Any:
        return getattr(self.solved, name)

    def __str__(self) -> str:
        return console.text(self.solved)

    @property
    def unsolved(self) -> Source:
        return Source(self.solved.unsolved)

    def at_zero(self, names: frozenset[str]) -> Source:
        return Source(self.solved.at_zero(names))

    def reference(self, at: Point, digits: int) -> Reference:
        return reference(self.solved, at, digits)
