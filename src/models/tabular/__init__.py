"""What the models of measurements and embeddings share."""
