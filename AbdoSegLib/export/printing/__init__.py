"""The gut as a hollow body for 3D printing."""
