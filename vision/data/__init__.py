"""Datasets: label formats, images, augmentation and batches."""
