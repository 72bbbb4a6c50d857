"""Other libraries' checkpoints in our terms."""
