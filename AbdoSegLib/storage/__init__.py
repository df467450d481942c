"""Atomic writes, versioned archives and CSV tables."""
