"""Files to pixels, tables, masks and labels."""
