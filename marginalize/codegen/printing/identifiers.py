"""Users' names as identifiers, and users' text as comments."""

import re
import textwrap
import unicodedata
from collections.abc import Collection, Iterable

from marginalize.codegen.printing.languages import Language

_LONGEST = 48  # C promises to tell apart the first 63 characters
_WIDTH = 100


def _ascii(text: str) -> str:
    """Greek letters by name, accents dropped, and anything else outside printable ASCII by its number."""

    def spell(character: str) -> str:
        if " " <= character <= "~":
            return character
        if greek := re.fullmatch(r"GREEK (SMALL|CAPITAL) LETTER (\w+)", unicodedata.name(character, "")):
            name = greek[2].replace("LAMDA", "LAMBDA")
            return name.lower() if greek[1] == "SMALL" else name.title()
        return " " if character.isspace() else f"u{ord(character):04x}"

    return "".join(spell(c) for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c))


class Identifiers:
    """Hands out identifiers that are valid in a language, and distinct."""

    def __init__(self, language: Language, taken: Collection[str] = ()) -> None:
        self.language = language
        self.taken = set(taken)

    def new(self, name: str) -> str:
        stem = "_".join(re.findall(r"[A-Za-z0-9]+", _ascii(name)))[:_LONGEST]
        stem = stem if stem[:1].isalpha() else f"x{stem}"
        stem += "_" * bool(self.language.reserved.fullmatch(stem))
        found, number = stem, 1
        while found in self.taken or self.language.reserved.fullmatch(found):
            number += 1
            found = f"{stem}_{number}" if stem[-1].isdigit() else f"{stem}{number}"
            found = f"x{found}" if self.language.reserved.fullmatch(found) else found
        self.taken.add(found)
        return found

    def for_inputs(self, names: Iterable[str]) -> dict[str, str]:
        """An identifier for each name. Names that are valid as they stand have first call on themselves."""
        names = list(names)
        order = sorted(names, key=lambda name: Identifiers(self.language).new(name) != name)
        found = {name: self.new(name) for name in order}
        return {name: found[name] for name in names}


def comment(language: Language, text: str) -> list[str]:
    """One paragraph as comment lines, which no text can end early or carry on into the code."""
    # In C a backslash, or the trigraph ??/, joins the next line on. Python reads "coding:" as an encoding.
    safe = re.sub(r"\?(?=\?)|coding(?=[:=])", r"\g<0> ", _ascii(text).replace("\\", "/"))
    lines = textwrap.wrap(safe, _WIDTH, subsequent_indent="    ", break_on_hyphens=False) or [""]
    return [f"{language.comment} {line}".rstrip() for line in lines]
