"""The matrix product: `gemm.py` is its inner loop, and `blocks.py` shares it among threads."""
