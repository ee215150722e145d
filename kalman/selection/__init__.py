"""Choosing a model for a series that came with none."""
