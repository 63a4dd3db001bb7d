"""Labels real reads, stores them, and draws batches of windows."""
