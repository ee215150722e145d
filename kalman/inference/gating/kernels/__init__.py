"""The compiled part of it."""
