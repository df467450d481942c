"""Agreement between a result and reference labels."""
