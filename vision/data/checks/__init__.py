"""What may be wrong with a dataset whose labels are well formed."""
