"""Exact solvers for known models. `textbook` has the reference algorithms, and the other modules the optimized ones."""

lazy from .action_gaps import ActionGaps

__all__ = ["ActionGaps"]
