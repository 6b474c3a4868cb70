"""The matrix product, and the sum that is the gradient of its bias."""

from tinylip_kernels import Array


def matmul(a: Array, b: Array, bias: Array | None = None) -> Array:
    """(M, K) @ (K, N) + (N,). Either matrix is often a transposed view."""
    product: Array = a @ b
    return product if bias is None else product + bias


def column_sums(x: Array) -> Array:
    """(M, N) → (N,)."""
    sums: Array = x.sum(axis=0)
    return sums
