"""Whole detectors on disk: our model files, and published checkpoints in our terms."""
