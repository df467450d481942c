"""The `abdoseg` command."""
