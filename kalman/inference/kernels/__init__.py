"""The compiled loops that only some kinds of inference need."""
