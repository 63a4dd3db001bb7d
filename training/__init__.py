"""Labels, datasets, the simulator, losses, the trainer and evaluation."""
