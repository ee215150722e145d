"""Compiled code for fitting."""
