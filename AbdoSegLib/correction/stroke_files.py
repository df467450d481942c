"""Reading strokes from a label file."""

from pathlib import Path

from AbdoSegLib.anatomy import REGISTRY
from AbdoSegLib.correction.strokes import BACKGROUND_STROKE_LABEL
from AbdoSegLib.errors import LabelSchemeError
from AbdoSegLib.imaging.volume import Volume
from AbdoSegLib.segmentation import Segmentation
from AbdoSegLib.segmentation.alignment import convert_to_grid
from AbdoSegLib.segmentation.files import read_named_segmentation

BACKGROUND_NAME = "none"


def read_stroke_image(path: Path, segmentation: Segmentation) -> Volume:
    """Return strokes with the label values of `segmentation`. Segment names take priority."""
    strokes = read_named_segmentation(path, use_dataset_table=False)
    if isinstance(strokes, Volume):
        return strokes
    label_values = {s.name: s.id for s in (*REGISTRY.values(), *segmentation.structures)}
    label_values[BACKGROUND_NAME] = BACKGROUND_STROKE_LABEL
    for structure in strokes.structures:
        if structure.name not in label_values:
            raise LabelSchemeError(
                f"{path} has the segment {structure.display_name!r}, which names no structure; "
                f"name it after the structure that it marks, or {BACKGROUND_NAME!r}."
            )
    strokes = convert_to_grid(strokes, segmentation.labels.grid, str(path))
    label_map = strokes.create_label_map({s.id: label_values[s.name] for s in strokes.structures})
    return strokes.labels.with_array(label_map)
