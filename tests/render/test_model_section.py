"""What a document says about the model itself."""

import marginalize as mg


def test_the_model_section_says_all_that_defines_the_model():
    def counts(zero):
        return mg.GLMM("b", link="log", family="nbinom2", zero=zero, random=mg.Normal("b", sd=1)).mean()

    document = mg.appendix(counts(-1), counts(2), check=False)
    first = document.partition("{Model 1}")[2].partition("subsection")[0]
    assert "An extra zero" in first
    assert "variance" in first
    assert "{Model 2}" in document
    assert document.count("An extra zero") == 2


def test_a_bound_that_another_implies_is_left_out():
    model = mg.GLMM("b", link="log", family=mg.families.Gamma(2), random=mg.Laplace("b", scale="s"))
    assert model.icc().latex("document").count("< 1") == 1
    trials = mg.GLMM("b", link="logit", family=mg.families.Binomial("n"), random=mg.Normal("b", sd=1))
    assert r"We assume that $n \ge 1$ and $n$ is a whole number." in trials.probability(0).markdown()


def test_a_model_is_stated_once_though_the_document_returns_to_it():
    law = mg.Normal("b", var="v")
    counts = mg.GLMM("x + b", link="log", family="poisson", random=law)
    binary = mg.GLMM("x + b", link="probit", family="bernoulli", random=law)
    document = mg.appendix(counts.mean(), binary.mean(), counts.variance())
    assert document.count("{Model 1}") == 1
    assert "We return to model 1." in document


def test_the_first_paragraph_tells_the_model_of_a_bare_expectation():
    document = mg.appendix("Setting.", "Argument.", mg.expect("exp(b)", mg.Normal("b", var="v")))
    places = [document.index(text) for text in ("{Model}", "Setting.", "{Derivation}", "Argument.")]
    assert places == sorted(places)


def test_the_bounds_of_a_correlation_make_one_clause():
    law = mg.Normal(["a", "b"], sd=[1, 1], corr="rho")
    assert r"We assume that $-1 \le \rho \le 1$." in mg.expect("a*b", law).latex("document")


def test_a_shape_of_one_over_theta_makes_theta_positive_and_no_more_is_said():
    document = mg.expect("(2*p - 1)^2", mg.Beta("p", a="1/theta", b="1/theta")).latex("document")
    assert r"We assume that $\theta > 0$." in document
    assert r"\ne" not in document
