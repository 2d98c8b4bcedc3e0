"""Files to typed batches of rows, and back."""
