"""How wide TeX sets a formula, in ems, without running TeX. The estimates err on the wide side."""

import re
from collections.abc import Iterator
from functools import lru_cache
from string import ascii_letters


def _hundredths(widths: str) -> dict[str, float]:
    return {letter: int(width) / 100 for letter, width in zip(ascii_letters, widths.split(), strict=True)}


# Computer Modern at 10 pt, by \settowidth: the roman letters, and the maths italics with their corrections.
_ROMAN = _hundredths(
    "51 56 45 56 45 31 51 56 28 31 53 28 84 56 51 56 53 40 40 39 56 53 73 53 53 45 "
    "76 71 73 77 69 66 79 76 37 52 78 63 92 76 78 69 78 74 56 73 76 76 103 76 76 62"
)
_ITALIC = _hundredths(
    "53 43 44 53 47 60 52 58 35 47 56 32 88 61 49 51 49 48 47 37 58 53 75 58 53 51 "
    "76 81 79 86 80 79 79 92 52 66 93 69 108 92 80 79 80 77 68 73 80 81 109 91 81 76"
)
_FIXED = {
    **dict.fromkeys("0123456789/", 0.5),
    **dict.fromkeys("()[]", 0.39),
    **dict.fromkeys([".", "'", "|", r"\vert", r"\lvert", r"\rvert", "!"], 0.3),
    **dict.fromkeys([r"\{", r"\}", r"\_"], 0.5),
    r"\,": 0.17,
    r"\;": 0.28,
    "\\ ": 0.34,
    r"\!": 0.0,
    r"\allowbreak": 0.0,
    r"\phantom": 0.0,
    r"\quad": 1.0,
    r"\qquad": 2.0,
    ",": 0.45,
    ";": 0.45,
    **dict.fromkeys([r"\left", r"\right"], 0.6),
    **dict.fromkeys([r"\int", r"\iint", r"\sum", r"\prod", r"\infty", r"\to"], 1.5),
}
_SPACED = {  # operators and relations, which lose their spaces in a script
    **dict.fromkeys(["+", "-", r"\times", r"\pm", r"\cdot"], 0.45),
    **dict.fromkeys(["=", "<", ">", r"\le", r"\ge", r"\ne", r"\sim", r"\approx", r"\in", r"\mid"], 0.56),
    r"\Leftrightarrow": 0.8,
}
_ENLARGED = {"big": 0.1, "Big": 0.22, "bigg": 0.36, "Bigg": 0.42}  # added to the delimiter that follows
_OPERATORS = re.compile(r"\\(exp|log|max|min|Pr|(arc)?(sin|cos|tan|cot)h?)")
_UPRIGHT = (r"\mathrm", r"\operatorname", r"\text", r"\mathbf")
_SCRIPT = 0.82  # a script is set at 70%, in a font that is wider for its size
_TOKEN = re.compile(r"\\(?:begin|end)\{\w+\}|\\[A-Za-z]+|\\.|[^\x00-\x1f]", re.DOTALL)


@lru_cache(maxsize=4096)
def width(latex: str) -> float:
    return _run(iter(_TOKEN.findall(latex)), "maths", False)


def _run(tokens: Iterator[str], font: str, script: bool) -> float:
    """The width up to the end of the group or the environment. Rows and columns make a grid."""
    rows = [[0.0]]
    scripts = 0.0  # a subscript and a superscript stand one above the other
    for token in tokens:
        if token == "}" or token.startswith(r"\end"):
            break
        if token == "&":
            rows[-1].append(0.0)
        elif token == "\\\\":
            rows.append([0.0])
        elif token == "$":
            font = "maths" if font == "text" else "text"
        elif token in "^_":
            own = _SCRIPT ** (not script) * _atom(next(tokens, ""), tokens, font, True) + 0.05
            rows[-1][-1] += max(own - scripts, 0)
            scripts = own
        else:
            rows[-1][-1] += _atom(token, tokens, font, script)
            scripts = 0.0
    columns = max(map(len, rows))
    return sum(max(row[j] for row in rows if j < len(row)) for j in range(columns)) + columns - 1


def _atom(token: str, tokens: Iterator[str], font: str, script: bool) -> float:
    def argument(font: str = font) -> float:
        return _atom(next(tokens, ""), tokens, font, script)

    if token == "{":
        return _run(tokens, font, script)
    if token.startswith(r"\begin"):
        return _SCRIPT * _run(tokens, font, True) if "small" in token else _run(tokens, font, script) + 2.0
    if token in (r"\frac", r"\tfrac", r"\binom"):
        return max(argument(), argument()) + (1.5 if token == r"\binom" else 0.24)
    if token == r"\eqref":
        return min(argument(), 1.8)
    if token == r"\sqrt":
        return argument() + 1.0
    if token in (r"\boldsymbol", r"\tilde"):
        return 1.15 * argument()
    if token in _UPRIGHT:
        return argument("text" if token == r"\text" else "roman") + 0.17 * (token == r"\operatorname")
    if token == " ":
        return 0.34 * (font == "text")
    if token in _ROMAN:
        return (_ITALIC if font == "maths" else _ROMAN)[token]
    if token in _SPACED:
        return 0.78 + _SPACED[token] * (not script)
    if token in _FIXED:
        return _FIXED[token]
    if token[1:-1] in _ENLARGED:
        return _ENLARGED[token[1:-1]]
    if _OPERATORS.fullmatch(token):
        return sum(_ROMAN[letter] for letter in token[1:]) + 0.17
    if not token.isascii():
        return 3.6  # where the font lacks it, its code point is printed
    return 0.65 if token[1:].islower() else 0.85
