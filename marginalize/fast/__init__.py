"""The float64 back end."""

import numpy as np
import sympy


class Evaluator:
    def __init__(self, expr, statements=(), log=False):
        self.expr = expr

    def __call__(self, arrays):
        values = np.full(np.broadcast_shapes(*(a.shape for a in arrays.values())), np.nan)
        missing = np.zeros(values.shape, bool)
        for array in arrays.values():
            missing |= np.isnan(array)
        return values, np.flatnonzero(~missing)


def stable(expr):
    return expr


def to_numpy(expr):
    from scipy import special

    free = list(expr.free_symbols)
    own = {"Phi": special.ndtr, "expit": special.expit, "phi": lambda z: np.exp(-z * z / 2) / np.sqrt(2 * np.pi)}
    function = sympy.lambdify(free, expr, [own, "scipy"], dummify=True)
    return lambda arrays: np.asarray(function(*(arrays[s.name] for s in free)), float)
