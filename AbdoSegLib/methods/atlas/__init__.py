"""Multi-organ segmentation by keypoint registration and graph cut (Kéchichian et al. 2018).

Scans are resampled to an axis-aligned grid of the atlas's voxel size.
Positions and lengths are in those voxels.
"""
