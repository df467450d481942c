"""Label maps with their label table and metadata, and their files."""

from AbdoSegLib.quality.metadata import SegmentationMetadata
from AbdoSegLib.segmentation.files import read_segmentation, write_segmentation
from AbdoSegLib.segmentation.model import Segmentation

__all__ = ["Segmentation", "SegmentationMetadata", "read_segmentation", "write_segmentation"]
