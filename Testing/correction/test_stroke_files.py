import numpy as np
import pytest

from AbdoSegLib.anatomy import PANCREAS
from AbdoSegLib.correction.stroke_files import read_stroke_image
from AbdoSegLib.errors import LabelSchemeError
from AbdoSegLib.imaging.volume import Volume
from AbdoSegLib.imaging.writing import write_volume
from AbdoSegLib.segmentation import Segmentation

STROKES = Volume(np.arange(27, dtype=np.uint8).reshape(3, 3, 3) % 3, np.eye(4))


def read_named_strokes(path, *names):
    fields = {
        f"Segment{index}_{key}": str(value)
        for index, name in enumerate(names)
        for key, value in {"ID": index, "Name": name, "Layer": 0, "LabelValue": index + 1}.items()
    }
    write_volume(STROKES, path, fields)
    return read_stroke_image(path, Segmentation(STROKES, ())).array


def test_segment_names_take_priority_over_label_values(tmp_path):
    path = tmp_path / "strokes.seg.nrrd"
    expected = np.array([0, PANCREAS.id, 255])[STROKES.array]
    assert np.array_equal(read_named_strokes(path, "Pancreas", "None"), expected)
    assert np.array_equal(read_named_strokes(path), STROKES.array)
    with pytest.raises(LabelSchemeError, match="Segment_2"):
        read_named_strokes(path, "pancreas", "Segment_2")
