"""Vectors and covariance matrices of any length. They enter an expression only through scalar products."""
