"""The nodes that are computed apart from the formula round them: sums over rows, and roots."""
