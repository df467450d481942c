"""Writers for mesh and markup file formats."""
