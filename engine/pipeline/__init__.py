"""Takes batches of reads through every stage, and keeps their order."""
