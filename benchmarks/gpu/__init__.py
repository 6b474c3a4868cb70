"""Every check that needs a real GPU, under one time limit: `python -m benchmarks.gpu`."""
