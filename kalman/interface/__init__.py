"""The public face: verbs read their input, fit if they must, call inference, and wrap what it returns."""
