"""Altered and overlapping copies of an image, found by content alone."""
