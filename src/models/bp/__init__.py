"""The back-propagation network of Zhang, Gao and Li (2010)."""
