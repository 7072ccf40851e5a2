"""JIT compilation of the training loop and the agents' methods. The algorithms can be read without this package."""
