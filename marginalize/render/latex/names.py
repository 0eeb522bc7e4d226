"""Names as symbols: beta0 is a subscripted Greek letter, and age_group is that very word."""

import re
from collections import Counter
from collections.abc import Iterable

from marginalize.render.latex.escaping import GREEK, in_maths, printable
from marginalize.render.latex.lines import LAST_RESORT

_LETTERS = set(GREEK.values()) - {"pi", "Phi", "Gamma"}  # these three are the constant and the functions
_PARTS = re.compile(r"(?P<stem>[^\W\d_]+?)(?:_?(?P<index>[0-9]{1,8})|_(?P<label>[A-Za-z0-9]{1,16}))?")
_ENTRY = re.compile(r"(\w+)\[([0-9]{1,8})\]")
_LOWERED = str.maketrans("₀₁₂₃₄₅₆₇₈₉", "0123456789")
PRIME = "′"  # ends the name of an independent copy of an effect
_CHUNK = 16  # characters between the places where an overlong name may break


def split(name: str) -> tuple[str, str]:
    """The stem, with a Greek letter spelt out, and the subscript."""
    if not (match := _PARTS.fullmatch(name.translate(_LOWERED))):
        return name, ""
    return GREEK.get(match["stem"], match["stem"]), match["index"] or match["label"] or ""


def is_greek(name: str) -> bool:
    return split(name)[0] in GREEK.values()


def natural(name: str) -> tuple[str, int, str]:
    """A sort key that puts beta2 before beta10."""
    stem, subscript = split(name)
    return stem, len(subscript) if subscript.isdigit() else 99 * bool(subscript), subscript + " " + name


def _letter(stem: str) -> str | None:
    if stem in _LETTERS:
        return "\\" + stem
    return stem if len(stem) == 1 and stem.isascii() and stem.isalpha() else None


def literal(name: str) -> str:
    chars = [in_maths(char) for char in printable(name)]
    chunks = ("".join(chars[i : i + _CHUNK]) for i in range(0, len(chars), _CHUNK))
    return LAST_RESORT.join(rf"\mathrm{{{chunk}}}" for chunk in chunks)


def symbolic(name: str) -> str:
    if name.endswith(PRIME) and not name[:-1].endswith(PRIME) and name[:-1]:
        return symbolic(name[:-1]) + "'"
    if match := _ENTRY.fullmatch(name):
        vector = symbolic(match[1])
        return f"{{{vector}}}_{{{match[2]}}}" if "_" in vector else f"{vector}_{{{match[2]}}}"
    stem, subscript = split(name)
    letter = r"\pi" if stem == "pi" and subscript else _letter(stem)
    if letter is None:
        return literal(name)
    if not subscript:
        return letter
    return f"{letter}_{{{subscript if subscript.isdigit() else _letter(subscript) or literal(subscript)}}}"


def symbol_table(names: Iterable[str]) -> dict[str, str]:
    """The LaTeX of each name. Names that would look alike, such as x1 and x_1, are written out."""
    table = {name: symbolic(name) for name in names}
    uses = Counter(table.values())
    return {name: latex if uses[latex] == 1 else literal(name) for name, latex in table.items()}
