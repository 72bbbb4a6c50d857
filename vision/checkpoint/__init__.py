"""Weights on disk: our format and its migrations, the hub, converters and transfer."""
