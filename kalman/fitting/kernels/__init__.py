"""The compiled parts of a fit: its start, its information, scoring, and the search for ARMA starts."""
