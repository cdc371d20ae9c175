"""What each kind of model and data does with a fold."""
