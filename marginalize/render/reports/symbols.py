"""The LaTeX of each name in one report."""

from collections import Counter
from collections.abc import Mapping

from sympy import Expr, Symbol

from marginalize.render.latex.names import PRIME, is_greek, split, symbol_table, symbolic
from marginalize.render.latex.vectors import RESPONSE, Subscripts, decorated, labels_of
from marginalize.render.latex.widths import width
from marginalize.render.reports.context import PROBABILITY, Named
from marginalize.render.reports.outline import Outline
from marginalize.symbolic.building import names_in
from marginalize.symbolic.vectors.products import products_in

LINKED = "mu_b"  # the inverse link of the predictor: mu itself is the marginal mean
_ARGUMENTS_ROOM = 6.0  # ems: eta stands alone where its arguments are wider


def latex_names(outline: Outline, symbols: Mapping[str, str], index: str) -> dict[str, str]:
    """`symbols` is the user's own LaTeX, and `index` the letters of the subscripts."""
    copies = {name + PRIME: f"{{{latex}}}'" for name, latex in symbols.items()}
    table = {**symbol_table(outline.symbols), **copies, **symbols}
    covariates, arrays = _covariates(outline), outline.ranks.keys()
    subscripts = Subscripts(index, labels_of(covariates, arrays) if index or arrays else ())
    effects = {effect.name + copy for law in outline.laws for effect in law.effects for copy in ("", PRIME)}
    table = decorated(table, symbols, arrays, covariates, effects, subscripts)
    if RESPONSE not in outline.symbols:
        table |= subscripts.responses(symbols.get(RESPONSE, RESPONSE))
    if LINKED not in outline.symbols:
        table[LINKED] = subscripts.covariate(r"\tilde{\mu}")
    heads, plain = Counter(definition.head for definition in outline.context.named.values()), dict(table)
    for definition in outline.definitions:
        stock = r"\pi" if definition.head == PROBABILITY else symbolic(definition.head)
        head, varying = (
            symbols.get(definition.head, stock),
            names_in(_written(definition, outline)) & covariates,
        )
        if (index or varying & arrays) and (label := _label(definition, outline, covariates)) is not None:
            is_own = definition.head in symbols and "_" in head
            labelled = f"{head}_{{{label}}}" if label and "_" not in head else head
            if label[1:] and "_" not in head:  # of a pair of observations
                table[definition.symbol.name] = f"{head}_{{{subscripts.of_observation(label)}}}"
                continue
            table[definition.symbol.name] = subscripts.covariate(labelled) if varying and not is_own else head
            continue
        listed = ", ".join(plain.get(own.name) or symbolic(own.name) for own in definition.arguments)
        is_wanted = definition.head not in symbols and listed and width(listed) < _ARGUMENTS_ROOM
        has_arguments = listed and (is_wanted or heads[definition.head] > 1)
        table[definition.symbol.name] = f"{head}({listed})" if has_arguments else head
    return table


def _written(definition: Named, outline: Outline) -> Expr:
    """The value, with no other names in it."""
    return definition.value.xreplace({own.symbol: own.value for own in outline.definitions})


def _covariates(outline: Outline) -> set[str]:
    """Those that the style takes for covariates, and the first factor of each product, such as w in w'c."""
    record, style = outline.record, outline.style
    parts = [record.problem, *([] if outline.subject.predictor is None else [outline.subject.predictor])]
    firsts = {own.args[0].name for own in products_in(*parts) if isinstance(own.args[0], Symbol)}
    known = style.effects | style.parameters
    vectors = {name for name in firsts - known if not is_greek(name) and not name.startswith("∂")}
    return vectors | {
        name for name in outline.names if name not in outline.ranks and style.is_covariate(name)
    }


def _label(definition: Named, outline: Outline, covariates: set[str]) -> str | None:
    """The j of eta_j = x_j'beta, where such a subscript tells the uses of one name apart."""

    def label(own: Named) -> str:
        found = {
            split(name)[1]
            for name in names_in(_written(own, outline)) & covariates
            if labels_of([name], outline.ranks)
        }
        return "".join(sorted(found))

    labels = [label(own) for own in outline.definitions if own.head == definition.head]
    return label(definition) if len(set(labels)) == len(labels) and len(label(definition)) <= 2 else None
