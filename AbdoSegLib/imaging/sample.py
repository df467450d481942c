"""The built-in synthetic CT: an average of many scans, and no one person's."""

from AbdoSegLib.imaging.reading import read_labels, read_scan
from AbdoSegLib.imaging.volume import Volume
from AbdoSegLib.storage.paths import DATA_DIRECTORY

SAMPLE_CT = DATA_DIRECTORY / "synthetic_ct.nii.gz"
SAMPLE_LABELS = DATA_DIRECTORY / "synthetic_labels.nii.gz"


def load_sample() -> tuple[Volume, Volume]:
    """Return the CT and its label map."""
    return read_scan(SAMPLE_CT), read_labels(SAMPLE_LABELS)
