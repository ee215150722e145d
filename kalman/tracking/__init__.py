"""Many objects under one model."""
