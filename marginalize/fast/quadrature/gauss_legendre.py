"""Adaptive Gauss-Legendre quadrature for many points at once."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from marginalize.fast.arithmetic.balls import Ball, Precision, error_of, take
from marginalize.fast.arithmetic.special import Array, gauss_legendre
from marginalize.fast.quadrature.integrand import MODERATE_BITS, Integrand
from marginalize.fast.quadrature.mesh import MAX_CELLS, Limits, Mesh, build_mesh, halve

_FINE, _COARSE = 21, 18  # nodes of the rule that is used, and of the rule whose distance from it is the error
_TOLERANCE = 4  # for each cell, in units of roundoff of the whole integral
_MAX_ROUNDS = 30
_POINTS = 1024  # points at a time, which with MAX_CELLS bounds the memory
_CELLS = 400  # cells at a time, so that their nodes stay in the cache
_UNSHIFTED = 200  # within exp(+-200) an integral needs no scaling


def integrate(
    integrand: Integrand,
    limits: Limits,
    at: Precision,
    parameters: Sequence[Ball],
    size: int,
    log: bool = False,
) -> tuple[Array, Array]:
    """The integral, or its logarithm, and its error at `size` points. Both are NaN where it fails.

    Each parameter is a scalar or has one entry for each point. The error is the sum of the integrand's
    running error bound, the distance between two Gauss rules on each cell, and the ceilings of the dropped
    cells.
    """
    result = np.full((2, size), np.nan, at.dtype)
    usable = reduce(np.logical_and, (_is_moderate(value) for value, _ in parameters), np.ones(size, bool))
    points = np.flatnonzero(usable)
    negligible = -np.inf if log else float(np.log(at.tiny) + np.log(at.unit)) - 10
    for start in range(0, len(points), _POINTS):
        some = points[start : start + _POINTS]
        own = take(parameters, some)
        mesh = build_mesh(integrand, limits, at, own, len(some), negligible)
        found = _sum_cells(integrand, at, own, mesh)
        # Where the mesh took the integral for larger than it is, it has dropped too much.
        measured = (np.log(found[3]) + found[2]).astype(float)
        again = np.flatnonzero((mesh.lost > measured + np.log(at.unit) + 2) & (measured < mesh.scale - 1))
        if len(again := again[mesh.scale[again] > negligible]):
            own = take(own, again)
            mesh = build_mesh(integrand, limits, at, own, len(again), negligible, measured[again])
            found[:, again] = _sum_cells(integrand, at, own, mesh)
        value, error, shift, _ = found
        if log:
            total = np.log(value) + shift
            result[:, some] = (
                total,
                np.where(error * at.unit < 1e-3 * value, error / value, np.nan) + 4 * abs(total),
            )
        else:
            half = np.exp(shift / 2)
            result[:, some] = (
                value * half * half,
                (error + 8 * abs(value) * (shift != 0)) * half * half + at.tiny,
            )
    return result[0], result[1]


def _is_moderate(value: Array) -> Array:
    size = abs(value)
    return (size == 0) | ((size > 2.0**-MODERATE_BITS) & (size < 2.0**MODERATE_BITS))


def _sum_cells(integrand: Integrand, at: Precision, parameters: Sequence[Ball], mesh: Mesh) -> Array:
    """Rows of value, error, shift and absolute mass, the others being relative to exp(shift)."""
    size = len(mesh.scale)
    shift = np.where(np.isfinite(mesh.scale) & (abs(mesh.scale) > _UNSHIFTED), np.rint(mesh.scale), 0).astype(
        at.dtype
    )
    total, error, mass = np.zeros((3, size), at.dtype)
    owner, low, high, failed = mesh.owner, mesh.low, mesh.high, mesh.failed.copy()
    count = np.zeros(size, int)
    for _ in range(_MAX_ROUNDS):
        if not len(owner):
            break
        value, distance, rounding, absolute = _apply_rules(integrand, at, parameters, shift, owner, low, high)
        whole = mass.copy()
        np.add.at(whole, owner, absolute)
        done = distance <= _TOLERANCE * whole[owner] + rounding
        for sums, part in ((total, value), (error, distance + rounding), (mass, absolute)):
            np.add.at(sums, owner[done], part[done])
        count += np.bincount(owner, minlength=size)
        failed |= count > 2 * MAX_CELLS
        failed[owner[~np.isfinite(distance + rounding)]] = True
        cut = ~done & ~failed[owner]
        owner, low, high = halve(owner[cut], low[cut], (low[cut] + high[cut]) / 2, high[cut])
    failed[owner] = True
    error += (4 + np.sqrt(count)) * mass + np.exp(mesh.lost - shift) / at.unit
    return np.where(failed, np.nan, [total, error, shift, mass])


def _apply_rules(
    integrand: Integrand,
    at: Precision,
    parameters: Sequence[Ball],
    shift: Array,
    owner: Array,
    low: Array,
    high: Array,
) -> Array:
    """Rows of each cell's integral, distance between the rules, rounding error and absolute mass."""
    (fine_nodes, fine), (coarse_nodes, coarse) = (
        [part.astype(at.dtype) for part in gauss_legendre(size)] for size in (_FINE, _COARSE)
    )
    # Measured from the end nearer to 0, a node has a small relative error.
    offsets = 1 + np.concatenate([fine_nodes, coarse_nodes])[:, None]
    half = (high - low) / 2
    origin, stride = np.where(low < 0, high, low), np.where(low < 0, -half, half)
    rows = np.empty((4, len(owner)), at.dtype)
    for start in range(0, len(owner), _CELLS):
        part = slice(start, start + _CELLS)
        t = origin[part] + stride[part] * offsets
        ball = integrand.values(at, t, shift[owner[part]], take(parameters, owner[part]))
        values, errors = np.broadcast_to(ball[0], t.shape), np.broadcast_to(error_of(ball), t.shape)
        rows[0, part] = fine @ values[:_FINE]
        rows[1, part] = abs(rows[0, part] - coarse @ values[_FINE:]) / at.unit
        rows[2, part] = fine @ errors[:_FINE]
        rows[3, part] = fine @ abs(values[:_FINE])
    return rows * half
