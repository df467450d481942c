"""Runs the unchanged module on Slicer's MRML libraries and PySide6, without desktop Slicer."""
