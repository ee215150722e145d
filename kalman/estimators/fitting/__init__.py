"""Maximum likelihood for multiple models."""
