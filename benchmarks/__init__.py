"""Races between tinylip and other frameworks. Start with `python -m benchmarks.race --help`."""
