"""An integrand at a point, as a graph of a few operations, and the exact rewrites of it."""
