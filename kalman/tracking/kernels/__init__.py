"""The compiled loops over tracks."""
