"""How wrong are the usual shortcuts for the logit-normal mean? Writes logit_shortcuts.png."""

import numpy as np
from matplotlib.figure import Figure
from scipy.special import expit, ndtr

import marginalize as mg


def gauss_hermite(count):
    nodes, weights = np.polynomial.hermite_e.hermegauss(count)
    return lambda mu, sigma: expit(mu[:, None] + sigma[:, None] * nodes) @ weights / weights.sum()


def probit_mixture(mu, sigma):
    """Monahan and Stefanski's eight normal cdfs in place of expit, each of which integrates exactly."""
    weights = [0.003246343272134, 0.051517477033972, 0.195077912673858, 0.315569823632818]
    weights += [0.274149576158423, 0.131076880695470, 0.027912418727972, 0.001449567805354]
    scales = [1.365340806296348, 1.059523971016916, 0.830791313765644, 0.650732166639391]
    scales += [0.508135425366489, 0.396313345166341, 0.308904252267995, 0.238212616409306]
    return sum(w * ndtr(mu * s / np.hypot(1, sigma * s)) for w, s in zip(weights, scales, strict=True))


def zeger(mu, sigma):
    return expit(mu / np.hypot(1, 16 * np.sqrt(3) / (15 * np.pi) * sigma))


mean = mg.expect("expit(mu + b)", mg.Normal("b", sd="sigma"))
shortcuts = {
    "Gauss-Hermite, 20 nodes": gauss_hermite(20),
    "Gauss-Hermite, 100 nodes": gauss_hermite(100),
    "probit mixture, 8 terms": probit_mixture,
    "Zeger's attenuation": zeger,
    "marginalize": lambda **at: mean.evaluate(at),
}
over = {"mu": (-30, 30), "sigma": (0, 10)}
reports = {name: mg.check(function, mean, over, rtol=1e-6) for name, function in shortcuts.items()}

print(f"{'':26}{'relative error':>20}{'absolute':>10}")
print(f"{'':26}{'largest':>10}{'typical':>10}{'largest':>10}  rtol 1e-6 held for")
for name, report in reports.items():
    errors = report.max_relative_error, report.typical_relative_error, report.max_absolute_error
    region = ", ".join(f"{low:.2g} <= {x} <= {high:.2g}" for x, (low, high) in report.region.items())
    print(f"{name:26}" + "".join(f"{error:10.1e}" for error in errors), "", region)

figure = Figure((15, 3.6), layout="constrained")
panels = figure.subplots(1, len(reports), sharey=True)
for panel, (name, report) in zip(panels, reports.items(), strict=True):
    errors = report.relative_errors.clip(1e-16)
    dots = panel.scatter(*report.points.T, c=errors, s=14, cmap="inferno_r", norm="log", vmin=1e-18, vmax=1)
    panel.set(title=name, xlabel="mu")
panels[0].set_ylabel("sigma")
figure.colorbar(dots, ax=panels, label="relative error", pad=0.01)
figure.savefig("logit_shortcuts.png", dpi=110)
