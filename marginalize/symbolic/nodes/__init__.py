"""The nodes of a quantity that bind names: an expectation, an average over rows, and a root."""
