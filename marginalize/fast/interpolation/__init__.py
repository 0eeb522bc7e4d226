"""Checked interpolation, which spares most points their quadrature."""
