"""MXNet's contenders. They run in MXNet's own interpreter, which has neither JAX nor jnd."""
