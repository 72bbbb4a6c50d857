"""Training a detector: run.py builds the parts, and trainer.py has the loop."""
