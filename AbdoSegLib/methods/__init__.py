"""Segmentation methods and postprocessors, and their registries."""
