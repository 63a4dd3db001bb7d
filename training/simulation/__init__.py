"""Models of a pore's signal, their fitting, and the reads that are drawn from them."""
