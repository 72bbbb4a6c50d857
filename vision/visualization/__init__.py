"""Pictures, plots and the report."""
