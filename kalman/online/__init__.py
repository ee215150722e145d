"""Filters that are fed one step at a time."""
