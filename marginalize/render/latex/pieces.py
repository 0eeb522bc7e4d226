r"""Pieces of LaTeX that know how tall they are.

Brackets get explicit sizes, because a line cannot break between \left and \right, and nest as [{( )}].
"""

from collections.abc import Iterable
from dataclasses import dataclass

from marginalize.render.latex.lines import DEEPER, LAST_RESORT, SHALLOWER, SPACE, unbroken

BRACKETS = (("(", ")"), (r"\{", r"\}"), ("[", "]"))
SIZES = ("", "big", "Big", "bigg", "Bigg")
FRACTION = 3  # the height of a built-up fraction, as an index of SIZES
_DIGITS_IN_CHUNK = 20


@dataclass(frozen=True)
class Box:
    latex: str
    height: int = 0  # the size of the brackets that enclose it
    nesting: int = 0  # how many pairs of brackets it holds, one inside the other


def row(*parts: Box | str) -> Box:
    boxes = [Box(part) if isinstance(part, str) else part for part in parts]
    latex = "".join(box.latex for box in boxes)
    return Box(latex, max((b.height for b in boxes), default=0), max((b.nesting for b in boxes), default=0))


def joined(boxes: Iterable[Box], joint: str = f",{SPACE} ") -> Box:
    return row(*[part for box in boxes for part in (joint, box)][1:])


def bracketed(box: Box, pair: tuple[str, str] | None = None) -> Box:
    left, right = pair or BRACKETS[box.nesting % 3]
    if size := SIZES[box.height]:
        left, right = rf"\{size}l{left}", rf"\{size}r{right}"
    latex = f"{left}{DEEPER}{LAST_RESORT}{box.latex}{LAST_RESORT}{SHALLOWER}{right}"
    return Box(latex, box.height, box.nesting + 1)


def over(top: Box, bottom: Box) -> Box:
    return Box(unbroken(rf"\frac{{{top.latex}}}{{{bottom.latex}}}"), FRACTION)


def digits(text: str, exponent: int = 0) -> str:
    """A decimal number, times a power of ten."""
    chunks = LAST_RESORT.join(text[i : i + _DIGITS_IN_CHUNK] for i in range(0, len(text), _DIGITS_IN_CHUNK))
    power = f"10^{{{exponent}}}"
    return chunks if not exponent else power if text == "1" else rf"{chunks} \times {power}"
