"""A trained classifier at work: from samples to a table of predictions."""
