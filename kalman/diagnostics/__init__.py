"""Checking a model, alone and against its data."""
