"""The compiled parts of the multiple-model and particle filters."""
