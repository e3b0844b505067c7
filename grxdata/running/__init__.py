"""What decides which batches are made, where, and how many at once."""
