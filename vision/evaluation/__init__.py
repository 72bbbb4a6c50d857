"""Scoring detections against labels. Nothing here imports torch."""
