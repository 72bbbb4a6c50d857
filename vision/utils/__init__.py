"""Files, the console, threads, limits and the registry. Nothing here imports torch."""
