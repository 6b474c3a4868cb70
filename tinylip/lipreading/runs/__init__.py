"""A run is a trained model and its folder: training one, opening it, and reading with it."""
