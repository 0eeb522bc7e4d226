"""Two correlated traits, binary and count, on the observed scale: means, variances and ΨGΨ′."""

import marginalize as mg

latent = mg.Normal("l", mean="eta", cov="P")
mu1 = mg.expect("Phi(l[1])", latent).named("mean of the binary trait", "mu1")
mu2 = mg.expect("exp(l[2])", latent).named("mean of the count", "mu2")
psi1 = mg.expect("phi(l[1])", latent).named("mean slope of the binary trait", "Psi1")
document = mg.appendix(
    """Given the latent values `l[1]` and `l[2]`, two traits are independent. One is binary with mean
    `Phi(l[1])`, and the other is a Poisson count with mean `exp(l[2])`.""",
    mu1,
    mu2,
    "To the variance of the conditional mean we add the mean of the Poisson variance.",
    (mu2 + mg.expect("exp(2*l[2])", latent) - mu2**2).named("variance of the count", "V2"),
    (mg.expect("Phi(l[1])*exp(l[2])", latent) - mu1 * mu2).named("covariance of the traits", "C"),
    """The latent values are the sum of normal breeding values and an independent remainder. By Stein's lemma,
    a trait's regression on its breeding value has the mean slope of the inverse link as its coefficient. For
    the count that is `Psi2 = mu2`.""",
    psi1,
    """Let `G` be the covariance matrix of the breeding values, and `Psi` the diagonal matrix of the slopes.
    The additive genetic covariance matrix on the observed scale is Ψ`G`Ψ′, whose entries follow.""",
    (psi1**2 * "G[1, 1]").named("additive variance of the binary trait", "A11"),
    (psi1 * mu2 * "G[1, 2]").named("additive covariance", "A12"),
    (mu2**2 * "G[2, 2]").named("additive variance of the count", "A22"),
    title="Two correlated traits on the observed scale",
    check={"eta": [-0.5, 1], "P": [[1, 0.2], [0.2, 0.5]], "G": [[0.4, 0.1], [0.1, 0.2]]},
    digits=7,
    brief=True,
)
print(document)
