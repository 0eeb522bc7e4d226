"""How each language spells things. A template is a format string; a tuple of templates is several lines."""

import keyword
import re
from collections.abc import Mapping
from dataclasses import dataclass

_EVERYWHERE = "exp log sqrt floor expm1 log1p sin cos tan sinh cosh tanh"
_INVERSES = "asin acos atan atan2 asinh acosh atanh"


@dataclass(frozen=True)
class Language:
    name: str
    comment: str
    nan: str
    power: str | None  # the operator, where there is one
    conjunction: str
    disjunction: str
    select: str
    functions: Mapping[str, str]  # templates, in which {all} stands for all the arguments
    number: str  # declares a variable
    truth: str
    update: str
    loop: tuple[str, str]  # the lines that open and close it
    indent: str
    parameter: str
    conversion: str  # of each input
    opening: tuple[str, ...]
    depth: int  # of the body, in indents
    closing: tuple[str, ...]
    imports: tuple[tuple[str, str], ...]  # a line, and the text that calls for it
    helper: str  # the name of a helper of the function {name}
    private: str  # written before a helper
    reserved: re.Pattern[str]  # no name may be one of these
    library: frozenset[str] = frozenset()  # and no function may be named as one of these


def _same(names: str, prefix: str = "") -> dict[str, str]:
    return {name: f"{prefix}{name}({{all}})" for name in names.split()}


def _words(*words: str) -> re.Pattern[str]:
    return re.compile("|".join(" ".join(words).split()))


PYTHON = Language(
    name="Python",
    comment="#",
    nan="np.nan",
    power="**",
    conjunction="&",
    disjunction="|",
    select="np.where({0}, {1}, {2})",
    functions={
        **_same(f"{_EVERYWHERE} isfinite sign", "np."),
        **{name: f"np.arc{name[1:]}({{all}})" for name in _INVERSES.split()},
        **_same("erf erfc erfinv", "special."),
        "Abs": "np.abs({0})",
        "Max": "np.maximum({all})",
        "Min": "np.minimum({all})",
        "Phi": "special.ndtr({0})",
        "log_Phi": "special.log_ndtr({0})",
        "lgamma": "special.gammaln({0})",
        "tgamma": "special.gamma({0})",
    },
    number="{0} = {1}",
    truth="{0} = {1}",
    update="{0} = {1}",
    loop=("for {index} in np.arange({count}.0):", ""),
    indent="    ",
    parameter="{0}",
    conversion="    {0} = np.asarray({0}, dtype=float)",
    opening=("def {name}({parameters}):", "{conversions}", '    with np.errstate(all="ignore"):'),
    depth=2,
    closing=("        return {value}[()]", ""),
    imports=(("import numpy as np", "np."), ("from scipy import special", "special.")),
    helper="_{helper}",
    private="",
    reserved=_words(*keyword.kwlist, "np special float"),
)

_R_FUNCTIONS = f"{_EVERYWHERE} {_INVERSES} sign lgamma"
R = Language(
    name="R",
    comment="#",
    nan="NaN",
    power="^",
    conjunction="&",
    disjunction="|",
    select="ifelse(rep_len({0}, .size), {1}, {2})",  # ifelse takes its length from the test alone
    functions={
        **_same(_R_FUNCTIONS),
        "isfinite": "is.finite({0})",
        "Abs": "abs({0})",
        "Max": "pmax({all})",
        "Min": "pmin({all})",
        "Phi": "pnorm({0})",
        "log_Phi": "pnorm({0}, log.p = TRUE)",
        # Near 0, where the square would underflow, the slope is 2/sqrt(pi).
        "erf": "ifelse(abs({0}) < 1e-9, {0}*1.1283791670955126, sign({0})*pgamma(({0})^2, 0.5))",
        "erfinv": "ifelse(abs({0}) < 1e-9, {0}/1.1283791670955126, sign({0})*sqrt(qgamma(abs({0}), 0.5)))",
        "tgamma": "gamma({0})",
    },
    number="{0} <- {1}",
    truth="{0} <- {1}",
    update="{0} <- {1}",
    loop=("for ({index} in seq_len({count}) - 1) {{", "}"),
    indent="  ",
    parameter="{0}",
    conversion="  {0} <- {0} + 0",  # integers would overflow; as.double would take a factor for its codes
    opening=(
        "{name} <- function({parameters}) {{",
        "{conversions}",
        "  .size <- length({sum})",
        "  suppressWarnings({{",
    ),
    depth=2,
    closing=("    {value}", "  }})", "}}"),
    imports=(),
    helper=".marginalize_{helper}",
    private="",
    reserved=_words(
        "if else repeat while function for next break in TRUE FALSE NULL Inf NaN NA",
        "NA_(?:integer|real|complex|character)_",
    ),
    library=frozenset(
        f"{_R_FUNCTIONS} abs pmax pmin pnorm pgamma qgamma gamma ifelse rep_len seq_len length "
        "suppressWarnings".split()
    ),
)

_C_FUNCTIONS = f"{_EVERYWHERE} {_INVERSES} erf erfc lgamma tgamma isfinite pow"
_C_LIBRARY = (
    f"{_C_FUNCTIONS} fabs fmax fmin cbrt ceil copysign drem exp2 exp10 fdim finite floor fma fmod frexp "
    "gamma hypot ilogb j0 j1 jn ldexp llrint llround log10 log2 logb lrint lround modf nan nearbyint "
    "nextafter nexttoward remainder remquo rint round scalb scalbln scalbn significand sincos trunc y0 y1 yn"
)
C = Language(
    name="C",
    comment="//",
    nan="NAN",
    power=None,
    conjunction="&&",
    disjunction="||",
    select="({0} ? {1} : {2})",
    functions={
        **_same(_C_FUNCTIONS),
        "Abs": "fabs({0})",
        # fmax and fmin would drop a NaN.
        "Max": "(isunordered({all}) ? NAN : fmax({all}))",
        "Min": "(isunordered({all}) ? NAN : fmin({all}))",
    },
    number="double {0} = {1};",
    truth="int {0} = {1};",
    update="{0} = {1};",
    loop=("for (double {index} = 0; {index} < {count}; {index}++) {{", "}"),
    indent="    ",
    parameter="double {0}",
    conversion="",
    opening=("double {name}({parameters_or_void})", "{{"),
    depth=1,
    closing=("    return {value};", "}}"),
    imports=(("#include <math.h>", ""),),
    helper="{name}_{helper}",
    private="static ",
    reserved=_words(
        "alignas alignof asm auto bool break case char const constexpr continue default do double else enum",
        "extern false float for goto if inline int long nullptr register restrict return short signed sizeof",
        "static static_assert struct switch thread_local true typedef typeof typeof_unqual union unsigned",
        f"void volatile while {_C_FUNCTIONS} fabs fmax fmin errno linux unix i386 signgam signbit fpclassify",
        "float_t double_t math_errhandling NAN INFINITY HUGE HUGE_VAL[FL]? MAXFLOAT DOMAIN SING OVERFLOW",
        r"UNDERFLOW [TP]LOSS (?:M|FP|MATH)_[A-Z0-9_]*[A-Z0-9][a-z]? is(?:nan|inf|normal|unordered)",
        "is(?:less|greater)(?:equal)? islessgreater",
    ),
    library=frozenset(
        {name + suffix for name in _C_LIBRARY.split() for suffix in ("", "f", "l")}
        | {"main", "abs", "exit", "index", "free", "printf"}
    ),
)

LANGUAGES = {"python": PYTHON, "numpy": PYTHON, "r": R, "c": C}
