"""Readers for finite MDPs that are defined by a dict, a function or matrices."""
