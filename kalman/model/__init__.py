"""What a belief and a model are."""
