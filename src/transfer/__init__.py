"""A finished run on other cells: scoring it there, and adapting it."""
