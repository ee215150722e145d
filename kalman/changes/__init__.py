"""Change points, found by comparing the evidence for the segments into which a series could be cut."""
