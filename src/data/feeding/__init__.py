"""What a network is fed: framed pixels, in augmented batches."""
