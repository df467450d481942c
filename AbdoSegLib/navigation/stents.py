"""The table of lumen-apposing stents, which users may edit."""

from dataclasses import dataclass
from pathlib import Path

from AbdoSegLib.errors import InputError
from AbdoSegLib.storage.paths import DATA_DIRECTORY
from AbdoSegLib.storage.tables import read_table

DEFAULT_STENTS_PATH = DATA_DIRECTORY / "stents.csv"
SIZE_COLUMNS = ("saddle_length_mm", "flange_diameter_mm", "min_depth_mm")
SIZE_RANGE_MM = (1, 100)


@dataclass(frozen=True)
class Stent:
    """`min_depth_mm` is the depth of cavity that the distal flange needs in order to open."""

    name: str
    saddle_length_mm: float
    flange_diameter_mm: float
    min_depth_mm: float

    def fits_cavity(self, wall_distance_mm: float, depth_mm: float, diameter_mm: float) -> bool:
        return (
            wall_distance_mm <= self.saddle_length_mm
            and depth_mm >= self.min_depth_mm
            and diameter_mm >= self.flange_diameter_mm
        )


def read_stents(path: Path = DEFAULT_STENTS_PATH) -> tuple[Stent, ...]:
    stents, (low, high) = [], SIZE_RANGE_MM
    for row in read_table(path, ("name", *SIZE_COLUMNS)):
        message = (
            f"Each stent in {path} needs a name, and numbers from {low} to {high} for "
            f"{', '.join(SIZE_COLUMNS)}; correct the row {row['name']!r}."
        )
        try:
            sizes_mm = [float(row[column].replace(",", ".")) for column in SIZE_COLUMNS]
        except ValueError as error:
            raise InputError(message) from error
        if not row["name"] or not all(low <= size_mm <= high for size_mm in sizes_mm):
            raise InputError(message)
        stents.append(Stent(" ".join(row["name"].split()), *sizes_mm))
    if not stents:
        raise InputError(f"{path} lists no stent; add a row for each.")
    return tuple(stents)
