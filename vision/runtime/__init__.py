"""Where and how a network runs: the device, the precision and the ranks."""
