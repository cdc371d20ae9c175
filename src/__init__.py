"""Train, test and use cell classifiers for cytology."""
