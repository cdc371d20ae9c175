"""Files, to one table of samples, to splits, to batches."""
