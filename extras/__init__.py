"""Demos beyond the lecture. Run one with `python -m extras.NAME`."""
