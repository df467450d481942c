"""Minimum cuts. The only importer of PyMaxflow, which is GPL and installed by the user."""
