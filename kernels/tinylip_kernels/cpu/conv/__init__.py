"""Convolution. `passes.py` has the public functions, and `routes.py` says which kernel runs."""
