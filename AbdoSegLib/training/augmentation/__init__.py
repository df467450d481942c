"""Data augmentation in torch, on any device and without host synchronization.

Images are in Hounsfield units, and labels hold standard structure ids. Patch axes run superior,
anterior and right. Sigmas are in voxels unless their names say otherwise.
"""
