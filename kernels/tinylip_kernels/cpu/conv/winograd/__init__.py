"""Winograd's method for 3×3 and 3×3×3 kernels. Start at `transforms.py`."""
