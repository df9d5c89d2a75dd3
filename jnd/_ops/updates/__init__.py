"""Optimizer updates. Each returns `(weight, *states)`, or the weight where there is no state."""
