"""Putting doubtful cells before a person."""
