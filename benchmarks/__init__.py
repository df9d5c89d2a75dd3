"""Benchmarks of jnd beside its peers. Run `python -m benchmarks --help`."""
