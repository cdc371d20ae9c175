"""The a·n² weighted cross-entropy and its relatives."""
