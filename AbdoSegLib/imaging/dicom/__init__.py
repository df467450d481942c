"""One CT series from DICOM files. Slices are ordered by position and never mixed."""
