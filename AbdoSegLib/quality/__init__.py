"""Statistics, uncertainty and provenance of a label map."""
