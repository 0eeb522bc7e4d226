"""Where in the domain a tolerance holds."""

import numpy as np
from numpy.typing import NDArray

from marginalize.symbolic.numbers import Floats


def clean_box(points: Floats, excess: Floats) -> NDArray[np.bool_]:
    """The points of a large box in which no `excess` is above 1. There may be none.

    The worst point left is cut off on the side that loses the fewest good ones, until no bad one is left.
    That is greedy: the box is clean, but a larger one may exist.
    """
    good = excess <= 1
    inside = np.ones(len(points), bool)
    for worst in np.argsort(-excess, kind="stable")[: np.count_nonzero(~good)]:
        if inside[worst]:
            sides = np.hstack([points < points[worst], points > points[worst]]) & inside[:, None]
            if not sides.size:
                return np.zeros(len(points), bool)
            inside = sides[:, np.argmax(sides[good].sum(axis=0))]
    return inside
