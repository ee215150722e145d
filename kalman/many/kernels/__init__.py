"""The compiled loop over many series."""
