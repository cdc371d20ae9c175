"""Dividing an image into unnamed regions, and outlining masses."""
