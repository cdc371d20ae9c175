"""An image and its mask, to measurements."""
