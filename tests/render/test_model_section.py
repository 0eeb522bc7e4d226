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
