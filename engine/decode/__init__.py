"""Turns the network's posteriors into bases and qualities."""
