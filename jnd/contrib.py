"""MXNet's `contrib` operators."""

