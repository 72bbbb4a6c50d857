"""Resizing and augmentation."""
