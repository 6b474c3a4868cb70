"""The matrix product: `gemm.py` is its microkernel, and `blocks.py` shares it among threads."""
