"""Compiled parts of the multiple-model and particle filters."""
