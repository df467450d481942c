import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from AbdoSegLib.anatomy import AORTA, OTHER_ARTERY, PANCREAS, PORTAL_VEIN, STOMACH
from AbdoSegLib.evaluation.overlap import compute_dice
from AbdoSegLib.imaging.reading import read_scan
from AbdoSegLib.imaging.volume import Grid, Volume
from AbdoSegLib.methods.postprocessors import apply_postprocessors
from AbdoSegLib.methods.postprocessors.tubularity import compute_tubularity
from AbdoSegLib.pipeline import segment
from AbdoSegLib.segmentation import Segmentation
from Testing.shapes import axis_orders, flips, reorient_volume

GRID = Grid.create_axis_aligned((0, 0, 0), (40, 100, 150), (2.5, 0.9, 0.9))
X, Y, Z = np.moveaxis(GRID.to_ras(np.moveaxis(np.indices(GRID.shape), 0, -1)), -1, 0)
AORTA_MASK = np.hypot(X - 40, Y + 25) < 10
PANCREAS_MASK = (np.hypot(Y - 12, Z + 15) < 14) & (np.abs(X) < 55)
VEIN_RADIUS_MM = np.hypot(Y - 4, Z + 15)
VEIN_MASK = (VEIN_RADIUS_MM < 5) & (np.abs(X) < 60)
ARTERY_MASK = (np.hypot(Y + 25 - 6 * np.sin((X - 30) / 15), Z - 16) < 2.6) & (np.abs(X + 10) < 42)
ARTERY_MASK &= ~AORTA_MASK
ISOLATED_TUBE_MASK = (np.hypot(Y - 30, Z - 25) < 2.6) & (np.abs(X) < 40)


def create_phantom(artery_hu=170, vein_hu=170):
    """The labels have only the artery's first 15 mm."""
    hounsfield = np.select(
        [AORTA_MASK | ARTERY_MASK | ISOLATED_TUBE_MASK, VEIN_MASK, PANCREAS_MASK],
        [artery_hu, vein_hu, 0.55 * vein_hu],
        -90,
    )
    hounsfield = ndimage.gaussian_filter(hounsfield, (0.3, 0.7, 0.7))
    hounsfield += np.random.default_rng(0).normal(0, 12, GRID.shape)
    label_map = np.select(
        [AORTA_MASK, ARTERY_MASK & (X > 15), VEIN_MASK, PANCREAS_MASK],
        [AORTA.id, OTHER_ARTERY.id, PORTAL_VEIN.id, PANCREAS.id],
    )
    scan = Volume(hounsfield.astype(np.int16), GRID.affine)
    return scan, scan.with_array(label_map.astype(np.uint8))


def postprocess(scan, labels):
    return apply_postprocessors(scan, Segmentation.from_ids(labels))


def count_components(mask):
    return ndimage.label(mask, np.ones((3, 3, 3)))[1]


@settings(max_examples=4)
@given(order=axis_orders, flipped=flips)
def test_an_artery_is_traced_from_its_stub_in_any_axis_order(order, flipped):
    scan, labels, artery, isolated = (
        reorient_volume(volume, order, flipped)
        for volume in (
            *create_phantom(),
            Volume(ARTERY_MASK, GRID.affine),
            Volume(ISOLATED_TUBE_MASK, GRID.affine),
        )
    )
    original = labels.array.copy()
    actual = postprocess(scan, labels).labels.array
    assert compute_dice(actual == OTHER_ARTERY.id, artery.array) > 0.8
    assert count_components(np.isin(actual, (OTHER_ARTERY.id, AORTA.id))) == 1
    assert not actual[isolated.array].any()
    assert np.array_equal(labels.array, original)


def test_a_stretch_of_vein_labelled_pancreas_is_bridged():
    scan, labels = create_phantom()
    stretch = VEIN_MASK & (np.abs(X) < 12)
    labels.array[stretch] = PANCREAS.id
    actual = postprocess(scan, labels).labels.array == PORTAL_VEIN.id
    assert count_components(actual) == 1
    assert actual[stretch].mean() > 0.7


@pytest.mark.parametrize("radius_mm", [4, 6])
def test_the_wall_moves_to_the_edge_in_the_ct(radius_mm):
    scan, labels = create_phantom()
    labels.array[VEIN_MASK] = PANCREAS.id
    initial = (VEIN_RADIUS_MM < radius_mm) & (np.abs(X) < 60)  # noqa: SIM300
    labels.array[initial] = PORTAL_VEIN.id
    actual = postprocess(scan, labels).labels.array == PORTAL_VEIN.id
    assert 1 - compute_dice(actual, VEIN_MASK) < 0.75 * (1 - compute_dice(initial, VEIN_MASK))


def test_tracing_does_not_overwrite_the_gut():
    scan, labels = create_phantom()
    stomach = (np.abs(X + 20) < 10) & (Z > 8)
    labels.array[stomach] = STOMACH.id
    assert np.array_equal(postprocess(scan, labels).labels.array == STOMACH.id, stomach)


@pytest.mark.parametrize(
    ("artery_hu", "vein_hu", "uncertain"),
    [(170, 170, set()), (300, 50, {PORTAL_VEIN.id}), (45, 45, {PORTAL_VEIN.id, OTHER_ARTERY.id})],
)
def test_vessels_without_contrast_are_flagged_and_not_traced(artery_hu, vein_hu, uncertain):
    scan, labels = create_phantom(artery_hu, vein_hu)
    result = postprocess(scan, labels)
    assert result.metadata.uncertain == uncertain
    assert result.metadata.unenhanced == bool(result.metadata.warnings) == (artery_hu == 45)
    for label_value in uncertain:
        assert np.array_equal(result.labels.array == label_value, labels.array == label_value)


@given(direction=st.tuples(*[st.floats(0.1, 1)] * 3))
def test_tubularity_responds_to_a_tube_and_not_to_a_sheet(direction):
    offsets = np.moveaxis(np.indices((7, 7, 7)) - 3, 0, -1)
    axial = offsets @ (direction / np.linalg.norm(direction))
    radial_squared = np.square(offsets).sum(axis=-1) - axial**2
    center = np.array([7**3 // 2])
    tube, sheet = (
        compute_tubularity(100 * np.exp(-squared / 8), center, 1, 0)[0]
        for squared in (radial_squared, axial**2)
    )
    assert tube == pytest.approx(23, abs=2)
    assert sheet < 2


@pytest.mark.real_data
def test_an_unenhanced_scan_flags_its_vessels(real_data):
    case = segment(read_scan(real_data / "ct" / "acrinflt_001_noncontrast_ct.nii.gz"))
    assert case.segmentation.metadata.unenhanced
    assert case.segmentation.metadata.uncertain >= {PORTAL_VEIN.id, OTHER_ARTERY.id}
    assert "no intravenous contrast" in case.warnings[-1]
