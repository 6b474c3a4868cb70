"""Checking, timing and reporting. Nothing here knows a particular model or framework."""
