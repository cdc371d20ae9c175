"""One file a verb. The only package that knows Hydra."""
