"""Calls reads while they are being sequenced, a chunk of signal at a time."""
