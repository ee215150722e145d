"""Estimating the unknown parameters of a model by maximum likelihood."""
