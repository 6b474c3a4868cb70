"""Tools for studying backpropagation. None costs anything while it is not in use."""

from tinylip.study.check import Report, gradcheck

__all__ = ["Report", "gradcheck"]
