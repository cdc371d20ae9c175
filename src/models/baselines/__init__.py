"""KNN, SVM, least squares, and a small head on embeddings."""
