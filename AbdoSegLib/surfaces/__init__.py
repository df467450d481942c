"""Closed, smooth meshes from label images."""
