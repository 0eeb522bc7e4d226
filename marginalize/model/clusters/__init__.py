"""Clusters of observations: their likelihoods given the effects, and the modes of their posteriors."""
