"""The sparse engine of jnd: formats, products and row updates on plain JAX arrays."""
