"""Segmenting many scans in one run."""
