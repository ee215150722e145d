"""One verb over many series."""
