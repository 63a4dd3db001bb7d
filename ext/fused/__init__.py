"""The fused INT8 kernel: one module for each instruction set, all built from `kernel.pyx`."""
