import numpy as np
import pytest
from hypothesis import given, settings

from AbdoSegLib import anatomy
from AbdoSegLib.cli.main import main
from AbdoSegLib.correction.diameter import segment_lesion
from AbdoSegLib.errors import InputError
from AbdoSegLib.evaluation.overlap import compute_dice
from AbdoSegLib.imaging.sample import SAMPLE_CT
from AbdoSegLib.imaging.volume import Grid, Volume
from AbdoSegLib.navigation.plan import middle_of
from AbdoSegLib.segmentation import Segmentation, read_segmentation, write_segmentation
from Testing.shapes import compute_voxel_positions, rotations

GRID = Grid.create_axis_aligned([0, 0, 0], (32, 64, 64), (2.5, 1.2, 1.2))
NOISE_HU = np.random.default_rng(0).normal(0, 12, GRID.shape)


@settings(max_examples=5)
@given(rotations)
def test_a_flat_lesion_is_found_from_its_longest_diameter(rotation):
    expected = np.linalg.norm(compute_voxel_positions(GRID) @ rotation / [20, 17, 11], axis=-1) < 1
    scan = Volume(np.where(expected, 45, 110) + NOISE_HU, GRID.affine)
    lesion = segment_lesion(scan, -20 * rotation[:, 0], 20 * rotation[:, 0])
    assert compute_dice(lesion.mask, expected[lesion.box]) > 0.88
    assert lesion.volume_ml == pytest.approx(expected.sum() * GRID.voxel_ml, rel=0.2)
    assert lesion.diameter_mm == pytest.approx(40, abs=3)


def test_a_drag_in_uniform_tissue_is_bounded_by_its_length():
    lesion = segment_lesion(Volume(100 + NOISE_HU, GRID.affine), [-6, 0, 0], [6, 0, 0])
    assert 10 < lesion.diameter_mm < 13.5
    assert 0.3 < lesion.volume_ml < 1.1


@pytest.mark.parametrize(("end_ras", "cause"), [([1, 0, 0], "1 mm long"), ([99, 0, 0], "outside")])
def test_an_unusable_diameter_is_refused(end_ras, cause):
    with pytest.raises(InputError, match=cause):
        segment_lesion(Volume(NOISE_HU, GRID.affine), [0, 0, 0], end_ras)


def test_the_command_adds_numbered_lesions_that_erase_nothing(sample_labels, tmp_path, capsys):
    path = tmp_path / "labels.seg.nrrd"
    write_segmentation(Segmentation.from_ids(sample_labels), path)
    center_ras = middle_of(sample_labels, anatomy.LIVER)
    command = ["lesion", SAMPLE_CT, path, "-o", path, "--overwrite", "--diameter"]
    for offset in ([9, 0, 0], [0, 12, 0]):
        ends = [*(center_ras - offset), *(center_ras + offset)]
        assert main(list(map(str, [*command, *ends]))) == 0
    assert "Lesion 2: " in capsys.readouterr().out
    segmentation = read_segmentation(path)
    structures = segmentation.get_structures_at(center_ras)
    assert {(s.display_name, s.type_name) for s in structures} == {
        ("Liver", "liver"),
        ("Lesion", "lesion"),
        ("Lesion 2", "lesion"),
    }
