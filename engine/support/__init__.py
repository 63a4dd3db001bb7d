"""Plumbing that is not particular to any stage of a read's way."""
