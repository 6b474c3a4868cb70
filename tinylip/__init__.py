"""tinylip: a small, fast deep learning engine that reads lips."""
