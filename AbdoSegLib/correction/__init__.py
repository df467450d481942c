"""Correcting labels with strokes. Needs no torch."""
