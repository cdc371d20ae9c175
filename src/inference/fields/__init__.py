"""From a field or a slide to a row for each of its cells."""
