"""SIMD vectors, and tiles of them in registers, as values in Numba."""
