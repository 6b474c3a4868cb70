"""All that needs a real GPU, as one command with a time limit: `python -m benchmarks.gpu`."""
