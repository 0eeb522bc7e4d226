"""Laws, families and quantities as people type them: `b ~ Normal(sd=2)`, `Binomial(n=10)`, `slope(time)`.

Only brackets, commas and keywords are read here. What stands between them goes to the expression parser.
"""

import inspect
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from marginalize.errors import ModelError, unknown
from marginalize.symbolic import laws
from marginalize.symbolic.building import symbol
from marginalize.symbolic.parsing import MAX_DEPTH, MAX_TEXT_LENGTH

LAWS: dict[str, type[laws.Law]] = {
    name: law for name in laws.__all__ if (law := getattr(laws, name)).keywords
}
_CALL = re.compile(r"([^\W\d][\w.-]*)\s*(?:\((.*)\))?", re.DOTALL)
_KEYWORD = re.compile(r"([^\W\d][\w.]*|`[^`]+`)\s*=(?!=)(.*)", re.DOTALL)
# A ' after a name or a closing bracket is a transpose, as in x'beta, and opens no quotation.
_PIECE = re.compile(r"""`[^`]*`|"[^"]*"|(?<![\w)\]`])'[^']*'|.""", re.DOTALL)
_CLOSERS = {"(": ")", "[": "]", "{": "}"}
_WORDS = {"true": True, "false": False, "none": None}


@dataclass(frozen=True)
class Call:
    """A name with its arguments."""

    name: str
    args: tuple[Any, ...] = ()
    keywords: Mapping[str, Any] = field(default_factory=dict)

    def apply(self, function: Callable[..., Any]) -> Any:
        """Call `function`, with an error that lists its parameters if the arguments do not fit."""
        signature = inspect.signature(function)
        parameters = signature.parameters
        if all(parameter.kind is not parameter.VAR_KEYWORD for parameter in parameters.values()):
            for keyword in self.keywords:
                if keyword not in parameters:
                    raise unknown(f"parameter of {self.name}", keyword, parameters)
        try:
            signature.bind(*self.args, **self.keywords)
        except TypeError as error:
            raise ModelError(f"{self.name}({', '.join(parameters)}): {error}") from None
        return function(*self.args, **self.keywords)


def choose(kind: str, name: str, known: Mapping[str, Any]) -> Any:
    """The entry of that name, whatever its letter case, hyphens and underscores."""
    for candidate, entry in known.items():
        if _bare(candidate) == _bare(name):
            return entry
    raise unknown(kind, name, known)


def _bare(name: str) -> str:
    return re.sub(r"[-_. ]", "", name).casefold()


def split(text: str, mark: str, matching: bool = True) -> list[str]:
    """The parts of `text` between the marks that stand outside all brackets and quotes."""
    if len(text) > MAX_TEXT_LENGTH:
        raise ModelError(f"the text has {len(text):,} characters: the limit is {MAX_TEXT_LENGTH:,}")
    parts, awaited = [""], []
    for piece in _PIECE.findall(text):
        if piece in _CLOSERS:
            awaited.append(_CLOSERS[piece])
            if len(awaited) > MAX_DEPTH:
                raise ModelError(f"the text is nested more than {MAX_DEPTH} deep")
        elif piece in _CLOSERS.values() and (not awaited or (awaited.pop() != piece and matching)):
            raise ModelError(f"{piece!r} closes no bracket in {text[:80]!r}")
        if piece == mark and not awaited:
            parts.append("")
        else:
            parts[-1] += piece
    if awaited:
        raise ModelError(f"a {awaited[-1]!r} is missing in {text[:80]!r}")
    return [part.strip() for part in parts]


def _items(text: str) -> list[str]:
    *items, last = split(text, ",")
    return [*items, last] if last else items


def unquoted(text: str) -> str:
    return text[1:-1] if text[:1] in ("`", '"', "'") and len(text) > 1 and _PIECE.fullmatch(text) else text


def read_call(text: str, example: str) -> Call:
    """`name` or `name(argument, keyword=argument)`."""
    if len(split(text, ",")) > 1 or not (match := _CALL.fullmatch(text.strip())):
        raise ModelError(f"expected something like {example}, got {text[:80]!r}")
    items = _items(match[2] or "")
    named = [(found[1], found[2]) for item in items if (found := _KEYWORD.fullmatch(item))]
    return Call(
        match[1], tuple(_value(item) for item in items if not _KEYWORD.fullmatch(item)), _mapping(named)
    )


def _mapping(pairs: list[tuple[str, str]]) -> dict[str, Any]:
    mapping = {}
    for key, value in pairs:
        if (name := unquoted(key.strip())) in mapping:
            raise ModelError(f"{name} is given twice")
        mapping[name] = _value(value.strip())
    return mapping


def _value(text: str) -> Any:
    """A law, a list, a point such as {x: 1}, a word, a whole number, or text for the expression parser."""
    if len(split(text, "~")) > 1:
        return read_law(text)
    if text[:1] + text[-1:] == "[]":
        return [_value(item) for item in _items(text[1:-1])]
    if text[:1] + text[-1:] == "()" and _is_tuple(text):
        return [_value(item) for item in _items(text[1:-1])]
    if text[:1] + text[-1:] == "{}":
        return _mapping([_pair(item) for item in _items(text[1:-1])])
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if re.fullmatch(r"-?[0-9]{1,18}", text):
        return int(text)
    return symbol(text[1:-1]) if re.fullmatch("`[^`]+`", text) else unquoted(text)


def _is_tuple(text: str) -> bool:
    """Whether this is `(low, high)`, as opposed to `(a + b)` or `(a + b)*(c + d)`."""
    try:
        return len(split(text[1:-1], ",")) > 1
    except ModelError:
        return False


def _pair(item: str) -> tuple[str, str]:
    if match := _KEYWORD.fullmatch(item):
        return match[1], match[2]
    if len(parts := split(item, ":")) != 2:
        raise ModelError(f"expected a name and its value, like x: 1, got {item[:80]!r}")
    return parts[0], parts[1]


def read_law(text: str) -> laws.Law:
    """`b ~ Normal(sd=2)` or `b0, b1 ~ Normal(cov=[[1, 0.2], [0.2, 0.5]])`."""
    parts = split(text, "~")
    if len(parts) != 2:
        raise ModelError(f"expected a law like 'b ~ Normal(sd=2)', got {text[:80]!r}")
    effects = parts[0][1:-1] if parts[0][:1] + parts[0][-1:] in ("[]", "()") else parts[0]
    return make_law([unquoted(effect) for effect in _items(effects)], read_call(parts[1], "Normal(sd=2)"))


def make_law(effects: Any, call: Call) -> laws.Law:
    return choose("law", call.name, LAWS)(effects, *call.args, **call.keywords)
