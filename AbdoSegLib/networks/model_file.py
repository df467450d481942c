"""The model file: an `.npz` archive of weights, an ONNX graph and a description. Needs no torch."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from AbdoSegLib.anatomy import StructureTable, deserialize_structures, serialize_structures
from AbdoSegLib.errors import DamagedFileError
from AbdoSegLib.imaging.volume import Array
from AbdoSegLib.storage.archives import open_archive, write_archive
from AbdoSegLib.storage.formats import FileFormat

GRAPH_KEY = "onnx_graph"
WEIGHTS_PREFIX = "weights/"
REMEDY = "give a file that `abdoseg train` wrote"
# The network halves its input three times, so each side is a multiple of this.
SIZE_STEP = 8


@dataclass(frozen=True)
class Preprocessing:
    """The crop is resampled to `spacing_mm` or resized to `shape`: superior, anterior, right."""

    window_hu: tuple[float, float]
    spacing_mm: tuple[float, float, float] | None = None
    shape: tuple[int, int, int] | None = None

    def normalize(self, hounsfield: Array) -> Array:
        """Map the window to -2..2."""
        low, high = self.window_hu
        scaled: Array = (np.clip(hounsfield, low, high) - (low + high) / 2) * (4 / (high - low))
        return scaled.astype(np.float32, copy=False)


@dataclass(frozen=True, eq=False)
class StoredModel:
    """A model file's contents. Class 0 is background, and class n is `structures[n - 1]`.

    `weights` is the network's `state_dict`, to which `graph` refers. Format 1 has no `graph`.
    """

    path: Path
    name: str
    preprocessing: Preprocessing
    structures: StructureTable
    architecture: dict[str, Any]
    lineage: dict[str, Any]
    weights: dict[str, Array]
    graph: bytes | None

    def create_damage_error(self) -> DamagedFileError:
        return DamagedFileError(f"The model {self.path} is missing or damaged; {REMEDY}.")


def write_model(model: StoredModel) -> None:
    assert model.graph is not None
    description = {
        "name": model.name,
        "architecture": model.architecture,
        "preprocessing": {
            "window_hu": model.preprocessing.window_hu,
            "spacing_mm": model.preprocessing.spacing_mm,
            "shape": model.preprocessing.shape,
        },
        "structures": serialize_structures(model.structures),
        "lineage": model.lineage,
    }
    arrays = {WEIGHTS_PREFIX + key: array for key, array in model.weights.items()}
    arrays[GRAPH_KEY] = np.frombuffer(model.graph, np.uint8)
    write_archive(model.path, MODEL_FORMAT, description, arrays)


def read_model(path: Path) -> StoredModel:
    path = Path(path)
    with open_archive(path, MODEL_FORMAT, f"The model {path}") as contents:
        description, arrays = contents
        graph = arrays.pop(GRAPH_KEY).tobytes() if description["format_version"] > 1 else None
        weights = {key.removeprefix(WEIGHTS_PREFIX): array for key, array in arrays.items()}
        window_hu, spacing_mm, shape = (
            description["preprocessing"][key] for key in ("window_hu", "spacing_mm", "shape")
        )
        return StoredModel(
            path,
            description["name"],
            Preprocessing(
                tuple(window_hu), spacing_mm and tuple(spacing_mm), shape and tuple(shape)
            ),
            deserialize_structures(description["structures"]),
            description["architecture"],
            description["lineage"],
            weights,
            graph,
        )


def _migrate_format_1(description: dict[str, Any]) -> dict[str, Any]:
    architecture = description["architecture"]
    stacks = [
        {
            "input_channels": stack["inputs"],
            "growth_rate": stack["growth"],
            "dilations": stack["dilations"],
            "skip_channels": stack["skip"],
            "keep_probability": stack["keep_probability"],
            # 0.1.0 has only dense stacks, and no key for it.
            "dense": stack.get("dense", True),
        }
        for stack in architecture["stacks"]
    ]
    return description | {"architecture": architecture | {"stacks": stacks}, "lineage": {}}


MODEL_FORMAT = FileFormat("model", REMEDY, (_migrate_format_1,))
