"""Multiple-model, particle and ensemble filters."""
