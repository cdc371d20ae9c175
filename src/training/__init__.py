"""Samples and a model's settings, to a finished run folder."""
