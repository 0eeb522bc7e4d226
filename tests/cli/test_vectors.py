"""Models in vectors on the command line and in model files."""

import math

import pytest
from scipy.special import ndtr

import marginalize as mg

MODEL = ["x'beta + z'b", "--link", "probit", "--family", "bernoulli", "--random", "b ~ Normal(cov=G)"]
FILE = """
version = 2
predictor = "x'beta + z'b"
link = "probit"
family = "bernoulli"
random = "b ~ Normal(cov=G)"

[values]
beta = [-0.4, 0.7]
G = [[0.36, 0.05], [0.05, 0.16]]
z = [1, 2]

[at]
x = [[1, 0], [1, 2]]
"""
MEANS = ndtr([-0.4 / math.sqrt(2.2), 1 / math.sqrt(2.2)])


def shows(outcome, *values):
    return outcome.status == 0 and all(f"{value:.6f}" in outcome.out for value in values)


def test_options(cli):
    fixed = ["--set", "beta=[-0.4,0.7]", "--set", "G=[[0.36,0.05],[0.05,0.16]]", "--set", "z=[1,2]"]
    assert shows(cli("curve", *MODEL, *fixed, "--at", "x=[1,0],[1,2]", "--digits", 6), *MEANS)
    assert shows(cli("curve", *MODEL, *fixed, "--set", "x=[1,t]", "--at", "t=0,2", "--digits", 6), *MEANS)
    assert cli("derive", *MODEL, "--form", "formula").out == "Phi(x'beta/sqrt(1 + z'G z))\n"
    assert r"\mathbf{x}_{ij}'" in cli("latex", *MODEL, "--index", "ij").out
    expect = ["--expect", "exp(z'b)", "--random", "b ~ Normal(cov=[[1,0],[0,2]])", "--set", "z=[1,1]"]
    assert "exp(3/2)" in cli("derive", *expect).out.replace("1.5", "3/2")


def test_a_prime_in_a_call_is_no_quotation(cli):
    family = ["--link", "log", "--family", "NegativeBinomial(size=exp(w'gamma) + x'x)"]
    quantity = "covariance({x: x_j, z: 'z_j'}, {x: [1, t], z: z_k})"
    found = cli("derive", "x'beta + z'b", *family, "--random", "b ~ Normal(cov=G)", "--quantity", quantity)
    assert "z_j'G z_k" in found.out


def test_a_model_file(cli, tmp_path):
    (path := tmp_path / "model.toml").write_text(FILE)
    assert shows(cli("curve", path, "--digits", 6), *MEANS)
    document = cli("latex", path, "--form", "document", "--digits", 6).out
    assert all(f"{mean:.6f}" in document for mean in MEANS)
    assert mg.read_model(path).fitted().evaluate({"x": [[1, 0], [1, 2]]}) == pytest.approx(MEANS)
    density = math.exp(-1 / 4.4) / math.sqrt(2 * math.pi * 2.2)
    assert shows(cli("curve", path, "--quantity", "slope(beta)", "--digits", 6), density, 2 * density)
    (tmp_path / "rows.csv").write_text("x[1],x[2]\n1,0\n1,2\n")
    assert shows(cli("curve", path, "--quantity", "average(mean, rows.csv)", "--digits", 6), MEANS.mean())
    path.write_text(FILE.replace("z = [1, 2]", "z = [1]"))
    with pytest.raises(mg.ModelError, match="G has 2 and z has 1"):
        mg.read_model(path)
