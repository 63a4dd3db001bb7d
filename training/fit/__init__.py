"""Recipes, losses, optimisers and the training loop."""
