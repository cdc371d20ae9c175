"""A network that finds the cells of a field."""
