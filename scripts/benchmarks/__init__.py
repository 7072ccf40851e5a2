"""Benchmark sections that benchmark.py runs."""
