"""Maximum likelihood for one grouping factor, by adaptive quadrature."""

from marginalize.fitted.likelihood.fitting import fit_model

__all__ = ["fit_model"]
