"""A value with its error."""

from dataclasses import dataclass

import mpmath
from mpmath.libmp import dps_to_prec, mpf_pos, to_str


def decimal(value: mpmath.mpf, digits: int, scientific: bool = False) -> str:
    """So many significant digits. Spare bits go first, as Python refuses to print very long integers."""
    if not value:
        return "0"
    short = mpf_pos(value._mpf_, dps_to_prec(digits) + 64, "n")
    low, high = (0, 0) if scientific else (-7, None)
    text = to_str(short, digits, False, min_fixed=low, max_fixed=high, show_zero_exponent=scientific)
    return str(text).replace(".e", "e").removesuffix(".")


@dataclass(frozen=True)
class Reference:
    """A value that is right to `digits` significant digits.

    `value` and `error` are numbers of mpmath's global context that keep all their bits, whatever its
    precision. `error` is absolute. `certified` says that it is a proven bound and not an estimate.

    `method` says how it was computed. It prints all its digits, and `float` gives the nearest double.

    >>> import marginalize as mg
    >>> mean = mg.expect("expit(m + b)", mg.Normal("b", sd="s"))
    >>> found = mean.reference({"m": 1, "s": 2}, digits=20)
    >>> found, found.method, found.error < 1e-20
    (0.64772643852586868508, 'quadrature', True)
    """

    value: mpmath.mpf
    error: mpmath.mpf
    digits: int
    method: str
    certified: bool = False

    def __str__(self) -> str:
        return decimal(self.value, self.digits)

    __repr__ = __str__

    def __format__(self, spec: str) -> str:
        """Its digits, or with a format such as ".3f" the nearest double's."""
        return format(float(self), spec) if spec else str(self)

    def __float__(self) -> float:
        return float(self.value)
