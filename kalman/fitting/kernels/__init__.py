"""The compiled gradient of the log-likelihood."""
