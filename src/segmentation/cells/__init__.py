"""Outlining the central cell of a crop."""
