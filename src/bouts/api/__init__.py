"""The public functions. Each imports what it needs when called, so reading loads no kernels."""
