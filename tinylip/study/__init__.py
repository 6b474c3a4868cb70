"""Tools for studying backpropagation."""
