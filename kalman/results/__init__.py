"""What the verbs return for one series, with its tables and plots."""
