"""Whole fields and slides, and the marks that people make on them."""
