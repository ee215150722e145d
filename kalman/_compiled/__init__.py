"""What extends numba, so that the kernels can read like the mathematics. There is no filtering here."""
