"""Inference: complete models and checked arrays in, arrays out. It sets the kernels up and guards them."""
