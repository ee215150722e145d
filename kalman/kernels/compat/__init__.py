"""Compiled steps for `kalman.compat`."""
