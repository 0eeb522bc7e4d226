"""Users' text and names in LaTeX and Markdown, where each character must print as itself."""

import re
import unicodedata


def _table(pairs: str) -> dict[str, str]:
    return {pair[0]: pair[1:] for pair in pairs.split()}


GREEK = _table(
    "αalpha βbeta γgamma δdelta ϵepsilon εvarepsilon ζzeta ηeta θtheta ϑvartheta ιiota κkappa λlambda μmu "
    "νnu ξxi πpi ρrho σsigma τtau υupsilon φphi ϕvarphi χchi ψpsi ωomega ΓGamma ΔDelta ΘTheta ΛLambda ΞXi "
    "ΠPi ΣSigma ΥUpsilon ΦPhi ΨPsi ΩOmega"
)
_COMMANDS = _table(
    "µmu ςvarsigma ℓell ≤le ≥ge ≠ne ≈approx ±pm ×times ·cdot ⋅cdot ∞infty →to ←gets ↦mapsto ∈in ∑sum ∏prod "
    r"∫int ∂partial √surd ∼sim ~sim ⊥perp ∝propto ∘circ |vert \backslash"
)
# Characters that TeX has only in maths mode.
SIGNS = {
    **{sign: rf"\{name} " for sign, name in (GREEK | _COMMANDS).items()},
    **{sign: f"{{}}^{{{mark}}}" for sign, mark in zip("⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻ⁿᵀ", "0123456789+-nT", strict=True)},
    **{sign: f"{{}}_{{{mark}}}" for sign, mark in zip("₀₁₂₃₄₅₆₇₈₉ᵢⱼₖ", "0123456789ijk", strict=True)},
    **_table(r"−- ′{}' °{}^{\circ} ½\tfrac{1}{2} οo << >> ^\hat{~}"),
}
_QUOTED = {char: "\\" + char for char in "#$%&_{}"}
_ACCENTS = {
    "\u0300": ("`", "grave"),
    "\u0301": ("'", "acute"),
    "\u0302": ("^", "hat"),
    "\u0303": ("~", "tilde"),
    "\u0304": ("=", "bar"),
    "\u0306": ("u", "breve"),
    "\u0307": (".", "dot"),
    "\u0308": ('"', "ddot"),
    "\u030a": ("r", "mathring"),
    "\u030c": ("v", "check"),
}
_PUNCTUATION = {"–": "--", "—": "---", "‘": "`", "’": "'", "“": "``", "”": "''", '"': "''", "…": r"\dots{}"}
_NATIVE = "ßæÆœŒøØłŁçÇşŞőŐűŰı¡¿"  # pdfLaTeX sets these as they are, with no package


def printable(text: str) -> str:
    """One line without control characters."""
    return "".join(c if c.isprintable() else " " for c in unicodedata.normalize("NFC", text))


def _accent(char: str) -> tuple[str, tuple[str, str]] | None:
    letter, *marks = list(unicodedata.normalize("NFD", char))
    return (
        (letter, _ACCENTS[marks[0]])
        if letter.isascii() and len(marks) == 1 and marks[0] in _ACCENTS
        else None
    )


def in_text(text: str) -> str:
    """For LaTeX's text mode."""

    def one(char: str) -> str:
        if char in SIGNS:
            return f"${SIGNS[char].strip()}$"
        if accented := _accent(char):
            letter, (command, _) = accented
            return "\\" + command + (r"{\i}" if letter == "i" else f"{{{letter}}}")
        return _QUOTED.get(char) or _PUNCTUATION.get(char, char)

    # An empty group keeps TeX from joining two characters into a dash or an inverted mark.
    runs = re.split(r"(?<=-)(?=-)|(?<=[!?])(?=`)", printable(text))
    return "{}".join("".join(map(one, run)) for run in runs)


def in_maths(char: str) -> str:
    r"""One character inside \mathrm, without the space that TeX puts around an operator."""
    if char.isascii() and char.isalnum():
        return char
    if char in SIGNS or char in "+*=:;,.!?/()[]@'":
        return f"{{{SIGNS.get(char, char).strip()}}}"
    if accented := _accent(char):
        letter, (_, command) = accented
        return "\\" + command + (r"{\imath}" if letter == "i" else f"{{{letter}}}")
    return (
        r"\ "
        if char == " "
        else _QUOTED.get(char) or rf"\text{{{_PUNCTUATION[char] if char == chr(34) else char}}}"
    )


def upright(text: str) -> str:
    r"""For maths mode, as upright text. Notebooks read no escapes inside \text, so those stand outside it."""
    parts = re.split(r"([A-Za-z0-9 ,.;:()/'=+?-]+)", printable(text).replace("’", "'"))
    return "".join(
        rf"\text{{{part}}}" if i % 2 else "".join(SIGNS.get(c) or rf"\mathrm{{{in_maths(c)}}}" for c in part)
        for i, part in enumerate(parts)
    )


def in_markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|#$&~])", r"\\\1", printable(text))


def missing_glyphs(latex: str) -> list[str]:
    """The characters for which pdfLaTeX has no font of its own."""
    return sorted({char for char in latex if not char.isascii() and char not in _NATIVE})
