"""Trims and scales raw signal, and cuts it into windows."""
