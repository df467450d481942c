"""Intensity windows."""

# Stored scans are often clipped to this range. A computation that clips to it first therefore
# gives the same result on clipped and on full-range scans.
SOFT_TISSUE_WINDOW_HU = (-125, 275)
