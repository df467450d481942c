"""Estimating each structure's Dice from its probability map, to flag the poor ones."""

import json
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from AbdoSegLib.anatomy import StructureTable
from AbdoSegLib.imaging.volume import Volume
from AbdoSegLib.quality.probabilities import PROBABILITY_SCALE, Probabilities
from AbdoSegLib.storage.paths import DATA_DIRECTORY

CALIBRATION_PATH = DATA_DIRECTORY / "calibration.json"


@dataclass(frozen=True)
class Calibration:
    """A structure is flagged if its expected Dice is over `margin` below its usual one.

    `usual_dice` is the median expected Dice by name. Other structures take its lowest value.
    """

    usual_dice: Mapping[str, float]
    margin: float


def read_calibration(method_name: str) -> Calibration:
    """A method without an entry gets the first one."""
    entries = json.loads(CALIBRATION_PATH.read_bytes())
    entry = entries.get(method_name) or next(iter(entries.values()))
    return Calibration(entry["usual_dice"], entry["margin"])


def compute_expected_dice(probability_map: Volume) -> float:
    """Return the expected Dice of the thresholded map, if its probabilities are right."""
    values = probability_map.array
    inside = values[values > PROBABILITY_SCALE // 2]
    total = int(values.sum(dtype=np.int64)) + PROBABILITY_SCALE * inside.size
    return 2 * int(inside.sum(dtype=np.int64)) / max(total, 1)


def find_low_quality_structures(
    structures: StructureTable, probabilities: Probabilities, calibration: Calibration
) -> set[int]:
    """Return label values. A structure whose expected volume is negligible is certainly absent."""
    flagged = set()
    for structure in structures:
        if (probability_map := probabilities.get(structure.id)) is None:
            continue
        voxel_count = int(probability_map.array.sum(dtype=np.int64)) / PROBABILITY_SCALE
        usual_dice = calibration.usual_dice.get(
            structure.name, min(calibration.usual_dice.values())
        )
        if (
            voxel_count * probability_map.grid.voxel_ml >= structure.min_volume_ml
            and compute_expected_dice(probability_map) < usual_dice - calibration.margin
        ):
            flagged.add(structure.id)
    return flagged
