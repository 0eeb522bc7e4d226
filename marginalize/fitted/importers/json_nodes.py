"""JSON values with their places in the file, so that an error can say where the damage is."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from sympy import Expr

from marginalize.errors import ModelError
from marginalize.symbolic.expressions import to_expr
from marginalize.symbolic.numbers import Floats


@dataclass(frozen=True)
class Node:
    """A JSON value that knows where in the file it is."""

    value: Any
    place: str

    def wrong(self, wanted: str) -> ModelError:
        return ModelError(f"{self.place or 'the file'} must be {wanted}")

    def __contains__(self, key: str) -> bool:
        return self.mapping().get(key) is not None

    def __getitem__(self, key: str) -> "Node":
        place = f"{self.place}.{key}" if self.place else key
        if key not in self:
            raise ModelError(f"{place} is missing")
        return Node(self.value[key], place)

    def mapping(self) -> dict[str, Any]:
        if not isinstance(self.value, dict):
            raise self.wrong("an object")
        return self.value

    def items(self, limit: int = 100_000) -> list["Node"]:
        if not isinstance(self.value, list) or len(self.value) > limit:
            raise self.wrong(f"a list of at most {limit:,} items")
        return [Node(item, f"{self.place}[{index}]") for index, item in enumerate(self.value)]

    def text(self) -> str:
        if not isinstance(self.value, str):
            raise self.wrong("text")
        return self.value

    def flag(self) -> bool:
        if not isinstance(self.value, bool):
            raise self.wrong("true or false")
        return self.value

    def texts(self, limit: int = 100_000) -> list[str]:
        return [item.text() for item in self.items(limit)]

    def expr(self) -> Expr:
        text = self.text()
        try:
            return to_expr(text)
        except ModelError as error:
            raise ModelError(f"{self.place}: {error}") from None

    def numbers(self, size: int | None = None, *, missing: bool = False) -> Floats:
        values = self.value
        if not isinstance(values, list) or len(values) != (len(values) if size is None else size):
            raise self.wrong(f"a list of {'some' if size is None else size} numbers")
        if not all(
            (type(value) is float and math.isfinite(value)) or (missing and value is None) for value in values
        ):
            raise self.wrong("a list of finite numbers")
        return np.array(values, dtype=float)

    def square(self, size: int, *, missing: bool = False) -> Floats:
        if len(rows := self.items()) != size:
            raise self.wrong(f"a matrix with {size} rows")
        return np.array([row.numbers(size, missing=missing) for row in rows]).reshape(size, size)
