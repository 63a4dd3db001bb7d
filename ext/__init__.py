"""Cython loops that run without the GIL."""
