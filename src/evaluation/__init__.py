"""One table of predictions, to metrics, comparisons and the report."""
