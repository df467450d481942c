"""A directory of labelled scans, in our layout or nnU-Net's."""
