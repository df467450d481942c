"""Reading a DICOM series whose files are already known, as they are in Slicer's database."""

from collections.abc import Sequence
from pathlib import Path

from AbdoSegLib.imaging.dicom.series import open_series
from AbdoSegLib.imaging.volume import Volume


def read_series_files(paths: Sequence[Path]) -> Volume:
    with open_series(paths) as stack:
        return stack.read_volume()
