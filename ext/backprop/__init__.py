"""The layers' forward and backward passes, for training on a CPU with AVX2."""
