"""Learning and evaluation from offline datasets."""
