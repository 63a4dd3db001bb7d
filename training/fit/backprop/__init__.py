"""The network's forward and backward passes written out, for CPUs with AVX2 or AVX-512.

A window goes through all layers and back while it is in the cache, and products are in 16-bit
integers. `network/` is the definition, against which the tests check these gradients.
"""
