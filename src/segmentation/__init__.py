"""Images to label images: regions, masses and cell outlines."""
