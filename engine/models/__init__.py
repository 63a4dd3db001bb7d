"""What a model is, which ones are shipped, and what reads each is for."""
