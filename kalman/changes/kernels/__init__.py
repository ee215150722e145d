"""The compiled loops behind change points."""
