"""Fuzzy ART."""
