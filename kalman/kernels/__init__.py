"""The compiled mathematics. Kernels see arrays alone and check no bounds: `kalman.inference` does that for them."""
