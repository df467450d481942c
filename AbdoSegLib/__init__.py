"""Abdominal organ segmentation for planning endoscopy. Research software, not a medical device."""

__version__ = "0.2.0"

NOTICE = "Research software, not a medical device. Check every result against the scan."
