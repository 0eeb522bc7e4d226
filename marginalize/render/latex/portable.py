"""Maths between dollar signs that GitHub, pandoc and KaTeX all read alike.

GitHub reads the text as Markdown first, so a backslash before punctuation is lost and an underscore may start
emphasis. Only the two backslashes that end a line are safe. It also refuses \\operatorname.
"""

import re

_SPELT = {
    r"\{": r"\lbrace ",
    r"\}": r"\rbrace ",
    r"\,": " ",
    r"\;": r"\ ",
    r"\:": r"\ ",
    r"\!": "",
    r"\|": r"\Vert ",
    r"\_": r"\underline{\ }",
    "_": "_ ",
    "<": r"\lt ",
    ">": r"\gt ",
    "*": r"\ast ",
    "](": "] (",
}
_TOKEN = re.compile(r"\\text\{[^{}]*\}|\\.|\]\(|.", re.DOTALL)
_OPERATOR = re.compile(r"\\operatorname\{([^{}]*)\}")
_FRAGILE = re.compile(r"\\[^A-Za-z\s]|[~`]")  # what has no other spelling, such as a percent sign


def portable(latex: str, is_display: bool) -> str:
    """With its delimiters. The few formulas that Markdown would still spoil take GitHub's own."""
    latex = _OPERATOR.sub(r"\\mathop{\\mathrm{\1}}\\nolimits ", latex)
    spaced = re.sub(r"\\,(?=\\mathrm)", r"\\ ", latex)
    spelt = re.sub(" +", " ", "".join(_SPELT.get(token, token) for token in _TOKEN.findall(spaced)))
    spelt = re.sub(r"\\\\ (?=\S)", "\\\\\\\\\n ", spelt) if is_display else spelt
    if _FRAGILE.search(spelt.replace("\\\\\n", "")):
        return f"```math\n{latex}\n```" if is_display else f"$`{latex}`$"
    # pandoc takes no space before the closing sign.
    spelt = re.sub(r"(?<!\\) +$", "", spelt, flags=re.MULTILINE)
    return f"$$\n{spelt}\n$$" if is_display else f"${spelt}{'{}' * spelt.endswith(' ')}$"
