"""The compiled loops that correct a signal's posterior for its neighbours."""
