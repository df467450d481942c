import numpy as np
import pytest

from AbdoSegLib.anatomy import COLLECTION, COLON, LESION, PANCREAS, PORTAL_VEIN
from AbdoSegLib.correction.corrector import Corrector, correct
from AbdoSegLib.correction.history_text import HistoryWriter, parse_history
from AbdoSegLib.correction.strokes import BACKGROUND_STROKE_LABEL, Stroke
from AbdoSegLib.imaging.volume import Volume
from AbdoSegLib.segmentation import Segmentation

SHAPE = (40, 40, 40)
AFFINE = np.diag([1.5, 1.5, 1.5, 1])
TUMOR = np.linalg.norm(np.indices(SHAPE) - 20, axis=0) < 6
# It crosses the vein.
LINE = (20, 20, slice(16, 25))


@pytest.fixture
def labels():
    array = np.zeros(SHAPE, np.uint8)
    array[8:32, 8:32, 8:32], array[:, 19:22, 19:22] = PANCREAS.id, PORTAL_VEIN.id
    return Volume(array, AFFINE)


@pytest.fixture
def scan(labels):
    array = np.where(labels.array, 110, -100).astype(np.int16)
    array[TUMOR] = 30
    return Volume(array, AFFINE)


def create_stroke_image(value, index=LINE):
    array = np.zeros(SHAPE, np.uint8)
    array[index] = value
    return Volume(array, AFFINE)


@pytest.mark.parametrize("structure", [LESION, COLLECTION])
def test_a_lesion_hides_neither_its_host_nor_a_vessel(scan, labels, structure):
    actual = correct(scan, Segmentation.from_ids(labels), create_stroke_image(structure.id))
    assert actual.get_mask(structure)[LINE].all()
    assert actual.get_mask(structure)[TUMOR].mean() > 0.6
    for other in (PANCREAS, PORTAL_VEIN):
        assert np.array_equal(actual.get_mask(other), labels.array == other.id)
    assert actual.labels.array[20, 20, 20] == PORTAL_VEIN.id
    assert actual.metadata.edited


def test_layers_survive_a_stroke_elsewhere_and_a_background_stroke_clears_them(scan, labels):
    lesion = labels.with_array(TUMOR * np.uint8(LESION.id))
    before = Segmentation.from_layers([labels, lesion], (PANCREAS, PORTAL_VEIN, LESION))
    after = correct(scan, before, create_stroke_image(COLON.id, (2, 2, slice(2, 6))))
    assert COLON in after.structures
    for structure in before.structures:
        assert np.array_equal(after.get_mask(structure), before.get_mask(structure))
    cleared = correct(scan, before, create_stroke_image(BACKGROUND_STROKE_LABEL))
    assert not any(layer.array[LINE].any() for layer in cleared.layers)


def test_a_stored_history_restores_what_a_lesion_covered(scan, labels):
    voxels = np.argwhere(create_stroke_image(1).array)
    corrector = Corrector(scan, labels.array.copy())
    corrector.draw(Stroke(LESION.id, voxels))
    covered = corrector.labels.copy(), corrector.hidden_keys
    corrector.draw(Stroke(LESION.id, voxels, removes=True))
    assert np.array_equal(corrector.labels[LINE], labels.array[LINE])

    steps = parse_history(HistoryWriter().format_history(corrector.steps))
    reopened = Corrector(scan, corrector.labels, None, steps, hidden_keys=corrector.hidden_keys)
    reopened.undo()
    assert np.array_equal(reopened.labels, covered[0])
    assert np.array_equal(reopened.hidden_keys, covered[1])
    reopened.delete(0)
    assert np.array_equal(reopened.labels, labels.array)
    assert not len(reopened.hidden_keys)
