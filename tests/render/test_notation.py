import re
from fractions import Fraction

import pytest
import sympy
from hypothesis import given, settings
from hypothesis import strategies as st

import marginalize as mg
from marginalize.render import plain, steps_text
from marginalize.render.arranging import decimal, style_of
from marginalize.render.latex.lines import unbroken
from marginalize.render.latex.maths import Printer
from marginalize.render.latex.names import symbol_table
from marginalize.render.latex.widths import width
from marginalize.render.reports.recognising import Recogniser
from marginalize.symbolic.building import symbol
from marginalize.symbolic.laws import ScalarLaw
from marginalize.symbolic.parsing import parse

SEEDED = settings(derandomize=True, deadline=None, max_examples=60)
SLOPE = mg.Normal(["b0", "b1"], cov=[["g00", "g01"], ["g01", "g11"]])
TYPED = mg.Normal(["b0", "b1"], cov=[[0.36, 0.1], [0.1, 0.16]])
ODD_NAMES = ["a%b", "a&b", "(Intercept)", "I(x^2)", "a#$~\\{}", "größe", "年齢", "a--b", 'a"<b>|', "x y'"]


def latex(text):
    expr = parse(text)
    return unbroken(Printer(style_of([expr]), {}, 100)(expr))


def glmm(link, predictor="beta0 + beta1*x + b0 + b1*x", random=SLOPE):
    return mg.GLMM(predictor, link=link, family="poisson" if link == "log" else "bernoulli", random=random)


@pytest.mark.parametrize(
    ("text", "written"),
    [
        ("x*beta1 + beta0", r"\beta_{0} + \beta_{1} x"),
        ("beta10*t + beta2*z + alpha", r"\alpha + \beta_{2} z + \beta_{10} t"),
        ("0.7*x - 0.4", "-0.4 + 0.7 x"),
        ("x^2*g11 + g00 + 2*x*g01", "g_{00} + 2 g_{01} x + g_{11} x^{2}"),
        ("exp(sigma^2/2 + eta)", r"\exp(\eta + \sigma^{2}/2)"),
        ("-1 + exp(v)", r"\exp(v) - 1"),
        ("x/sqrt(1.36) + 0.1", r"0.1 + \frac{x}{\sqrt{1.36}}"),
        ("1/sqrt(2*pi)", r"\frac{1}{\sqrt{2 \pi}}"),
        ("1e-30*x", "10^{-30} x"),
        ("gamma(1 + k)", r"\Gamma(k + 1)"),
        ("sqrt(2)*erfinv(2*p - 1)", r"\Phi^{-1}(p)"),
        ("(age > 65)", r"\mathbf{1}(\mathrm{age} > 65)"),
    ],
)
def test_formulas_are_written_as_the_field_writes_them(text, written):
    assert latex(text) == written


def test_names():
    assert symbol_table(["beta0", "β₁", "sigma_b", "age_group", "clinical", "a%b", "(Intercept)", "Phi"]) == {
        "beta0": r"\beta_{0}",
        "β₁": r"\beta_{1}",
        "sigma_b": r"\sigma_{b}",
        "age_group": r"\mathrm{age\_group}",
        "clinical": r"\mathrm{clinical}",
        "a%b": r"\mathrm{a\%b}",
        "(Intercept)": r"\mathrm{{(}Intercept{)}}",
        "Phi": r"\mathrm{Phi}",
    }


def test_different_names_never_look_alike():
    table = symbol_table(["x1", "x_1", "x₁", "beta", "β", "mu", "μ"])
    assert len(set(table.values())) == len(table)


def test_any_name_title_or_unit_compiles(pdflatex):
    predictor = " + ".join(f"`{name}`" for name in ODD_NAMES)
    model = glmm("log", f"{predictor} + b", mg.Normal("b", sd=1))
    text = r"50% of \input{missing} & $x_1^2 #1 ~ <β> µg/m³"
    document = mg.appendix(
        text,
        model.mean(),
        (text, model.slope("a%b")),
        title=text,
        units={"a&b": text, "value": text},
        at=dict.fromkeys(ODD_NAMES, (0, 0.1)),
    )
    assert r"50\% of" in document
    pdflatex(document)


@pytest.mark.parametrize("b", [SLOPE, TYPED])
def test_eta_and_v_are_defined_once_and_reused(b):
    predictor = "beta0 + beta1*x + b0 + b1*x" if b is SLOPE else "-0.4 + 0.7*x + b0 + b1*x"
    assert r"\exp\{\eta(x) + v(x)/2\}" in glmm("log", predictor, b).mean().latex("formula")
    steps = glmm("probit", predictor, b).mean().latex()
    assert r"\frac{\eta(x)}{\sqrt{1 + v(x)}}" in steps
    assert steps.count(r"\eta(x) &=") == steps.count("v(x) &=") == 1
    assert ("g_{00} + 2 g_{01} x + g_{11} x^{2}" if b is SLOPE else "0.36 + 0.2 x + 0.16 x^{2}") in steps


def test_a_scaled_sum_is_recognised_but_a_coincidence_is_not():
    eta, v = symbol("eta"), symbol("v")
    named = Recogniser({eta: parse("-0.4 + 0.7*x"), v: parse("0.36 + 0.16*x^2")})
    assert named(parse("(7*x - 4)/sqrt(34 + 4*x^2)")) == 2 * eta / sympy.sqrt(1 + v)
    assert named(parse("1 + x")) == parse("1 + x")


def test_a_users_own_eta_or_v_keeps_its_name():
    text = str(glmm("probit", "eta + v*x + b0 + b1*x").mean())
    assert "Phi(eta1/sqrt(1 + v1))" in text
    assert "eta1 = eta + v*x" in text


def test_an_open_expectation_is_an_integral_against_its_density():
    formula = mg.expect("expit(mu + b)", mg.Normal("b", sd="sigma")).latex("inline")
    assert formula == (
        r"\int_{-\infty}^{\infty} \operatorname{expit}(\mu + b)"
        r"\,\frac{1}{\sigma}\,\phi(b/\sigma)\,\mathrm{d}b"
    )


def test_a_normal_density_keeps_its_typed_numbers():
    formula = mg.expect("expit(b)", mg.Normal("b", mean=-1.5, sd=0.3)).latex("inline")
    assert r"\frac{1}{0.3}\,\phi\biggl(\frac{1.5 + b}{0.3}\biggr)" in formula


def test_a_document_states_the_density_of_a_law_that_is_not_normal():
    document = mg.expect("exp(-w)", mg.Gamma("w", shape=2, scale=1)).latex("document")
    assert r"f(w) &= w \exp(-w),\quad 0 < w < \infty" in document


def test_a_new_law_needs_no_edit_of_the_renderer():
    class Exponential(ScalarLaw):
        support = (sympy.S.Zero, sympy.oo)
        pdf = property(lambda law: law.args[1] * sympy.exp(-law.args[1] * law.effect))

        def __new__(cls, effect, /, *, rate):
            return cls.read(effect, rate)

        def requirements(self):
            return self.positive("rate")

    formula = mg.expect("Phi(exp(w))", Exponential("w", rate="k")).latex("formula")
    assert r"\int_{0}^{\infty}" in formula
    assert r"k \exp(-k w)\,\mathrm{d}w" in formula
    assert r"\sim \operatorname{Exponential}(k)" in formula


def test_users_set_any_symbol():
    formula = glmm("probit").mean().latex("formula", symbols={"beta1": r"\theta", "v": r"$\tau^2$", "x": "t"})
    assert r"\eta(t) &= \beta_{0} + \theta t" in formula
    assert r"\sqrt{1 + \tau^2}" in formula
    squared = mg.expect("b^2", mg.Normal("b", sd="s")).latex("inline", symbols={"s": "s^*"})
    assert squared == "(s^*)^{2}"


def test_the_three_targets_are_kept_apart():
    model = glmm("logit", "x + b", mg.Normal("b", sd=1))
    targets = {
        "opulation-averaged": model.mean(),
        "b = 0": model.mean_at_zero(),
        "conditional": model.conditional_mean({"b": 1}),
    }
    for show in (str, repr, mg.Derivation.markdown, mg.Derivation.methods, steps_text):
        for words, derivation in targets.items():
            assert [other for other in targets if other in show(derivation)] == [words]
    assert len({derivation.latex("formula").split("&")[0] for derivation in targets.values()}) == 3


def test_methods_say_how_the_value_was_computed():
    assert "in closed form" in glmm("probit").mean().methods()
    assert "an integral in one dimension" in glmm("logit").mean().methods()
    assert r"$\beta_{0} + \beta_{1} x + b_{0} + b_{1} x$" in glmm("logit").mean().methods(latex=True)


def test_markdown_and_notebooks_have_the_steps_in_one_level_of_dollars():
    mean = glmm("probit").mean()
    assert mean.markdown(title="a *b* <c>").startswith(r"## a \*b\* \<c\>")
    for text in (mean.markdown(), mean._repr_latex_()):
        displays = text.split("$$")[1::2]
        assert any(r"\frac{\eta(x)}{\sqrt{1 + v(x)}}" in display for display in displays)
        assert not any("$" in display or r"\tag" in display for display in displays)


def test_repr_is_short():
    many = " + ".join(f"beta{i}*x{i}" for i in range(50))
    assert len(repr(glmm("logit", f"{many} + b", mg.Normal("b", sd=1)).mean())) < 200


@SEEDED
@given(st.integers(0, 10**25), st.integers(-40, 20))
def test_decimals_are_exact(digits, exponent):
    value = digits * Fraction(10) ** exponent
    if (written := decimal(sympy.Rational(value))) is None:
        assert value.denominator % 5
    else:
        assert Fraction(written[0]) * Fraction(10) ** written[1] == value


LEAVES = st.sampled_from(
    ["x", "z", "beta0", "sigma", "`a b`", "2", "0.36", "0.5", "(1/3)", "pi", "sqrt(1.36)"]
)
SHAPES = st.sampled_from(
    [
        *["({} + {})", "({} - {})", "{}*{}", "{}/(1 + ({})^2)", "-{}*Phi({})", "exp({}/9)*expit({})"],
        *["{}/sqrt(1 + ({})^2)", "(1 + ({})^2)^Phi({})", "max({}, {})", "({} + 0.7*x - 0.4)*{}"],
        "({} + 0.36 + 0.16*x^2 + ({})*(0.7*x - 0.4))",
    ]
)
TEXTS = st.recursive(LEAVES, lambda inner: st.builds(str.format, SHAPES, inner, inner), max_leaves=7)
POINT = {symbol(name): sympy.Rational(i + 3, 7) for i, name in enumerate(["x", "z", "beta0", "sigma", "a b"])}


def same_value(first, second):
    first, second = (expr.xreplace(POINT).evalf(30) for expr in (first, second))
    return abs(first - second) <= 1e-25 * (1 + abs(first))


@SEEDED
@given(TEXTS)
def test_plain_text_reads_back(text):
    assert same_value(parse(plain(parse(text))), parse(text))


@SEEDED
@given(TEXTS)
def test_naming_never_changes_a_value(text):
    values = {symbol("eta"): parse("-0.4 + 0.7*x"), symbol("v"): parse("0.36 + 0.16*x^2")}
    assert same_value(Recogniser(values)(parse(text)).xreplace(values), parse(text))


def read_latex(source):
    """The LaTeX of TEXTS back as an expression, by substitutions that know nothing of the printer."""
    source = re.sub(r"\\[bB]igg?[lr]?|\\,", " ", source).replace(r"\mathrm{a\ b}", " `ab` ")
    source = re.sub(r"\\(?:operatorname\{(\w+)\}|(exp|Phi|max|sqrt))", r" \1\2@", source)
    source = source.replace(r"\beta_{0}", " beta0 ").replace(r"\sigma", " sigma ").replace(r"\pi", " pi ")
    source = re.sub(r"\\(cdot|times)", "*", source).replace(r"\{", "(").replace(r"\}", ")")
    source = source.replace(r"\mathrm{e}", " exp@(1) ")
    for _ in range(source.count("{")):
        source = re.sub(r"\\frac\{([^{}]*)\}\{([^{}]*)\}", r"((\1)/(\2))", source)
        source = re.sub(r"(?<!frac)(?<!\})\{([^{}]*)\}", r"(\1)", source)
    tokens = re.findall(r"[\d.]+|\w+@?|`ab`|\S", source.replace("[", "(").replace("]", ")"))
    text = ""
    for before, token in zip(["(", *tokens], tokens, strict=False):
        text += "*" * bool(re.search(r"[\w)`]$", before) and re.match(r"[\w(`]", token)) + token
    return parse(text.replace("@", "").replace("`ab`", "`a b`"))


@SEEDED
@given(TEXTS, st.sampled_from([4, 100]), st.booleans())
def test_latex_has_the_value_of_its_expression(text, room, inline):
    expr = parse(text)
    source = unbroken(Printer(style_of([expr]), {}, room, inline=inline)(expr))
    if "pow" not in source:
        assert same_value(read_latex(source), expr)


def test_estimated_widths_cover_those_of_tex(pdflatex):
    texts = [
        "Phi((beta0 + beta1*x)/sqrt(1 + sigma^2))",
        "exp(eta + v/2)^(m*w)",
        "0.123*WWW + mmm*omega",
        "abs(x)",
    ]
    sources = [latex(text) for text in texts] + [glmm("logit").icc().latex("inline")]
    lines = [rf"\settowidth\size{{$\displaystyle {source}$}}\typeout{{size \the\size}}" for source in sources]
    preamble = r"\documentclass{article}\usepackage{amsmath,amssymb}\newlength\size\begin{document}x"
    sizes = re.findall(r"^size ([\d.]+)pt", pdflatex("\n".join([preamble, *lines, r"\end{document}"])), re.M)
    for source, size in zip(sources, sizes, strict=True):
        assert 0.99 <= 10 * width(source) / float(size) < 1.3
