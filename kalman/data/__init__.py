"""Reading arrays, tables and timestamps into series."""
