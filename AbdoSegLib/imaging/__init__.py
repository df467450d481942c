"""Volumes, their geometry, reading, cropping and resampling."""
