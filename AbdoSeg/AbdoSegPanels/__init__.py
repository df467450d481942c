"""The module's Qt panels. No algorithms."""
