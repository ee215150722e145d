"""Kernels for many short series."""
