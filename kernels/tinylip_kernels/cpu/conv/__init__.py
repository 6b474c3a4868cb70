"""Convolution. `routes.py` says which kernel runs and why, and `passes.py` runs it."""
