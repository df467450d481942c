import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.transform import Rotation

from AbdoSegLib import anatomy
from AbdoSegLib.anatomy import PAPER_STRUCTURES
from AbdoSegLib.dataset.cases import list_cases
from AbdoSegLib.errors import InputError
from AbdoSegLib.evaluation.overlap import compute_dice_scores
from AbdoSegLib.imaging.reading import read_labels, read_scan
from AbdoSegLib.imaging.resampling import resample
from AbdoSegLib.imaging.roi import RegionOfInterest
from AbdoSegLib.imaging.volume import Grid, Volume, make_affine
from AbdoSegLib.methods import localization
from AbdoSegLib.pipeline import Options, segment
from Testing.shapes import crop_slices, reorient_volume


def compute_organ_dice(labels, reference):
    resampled = resample(labels, reference.grid, nearest=True, fill=0)
    return np.array(
        list(compute_dice_scores(resampled, reference.array, PAPER_STRUCTURES).values())
    )


def get_statistics(case, structure):
    return next(entry for entry in case.findings if entry.structure == structure)


def test_the_sample_gives_its_organs_on_its_own_grid(sample_case, sample_labels):
    assert sample_case.labels.grid.matches(sample_labels.grid)
    assert compute_organ_dice(sample_case.labels, sample_labels).min() > 0.7
    assert tuple(sample_case.meshes) == anatomy.KNOWN_STRUCTURES[:15]
    assert sample_case.warnings == ()


def test_the_liver_is_on_the_patients_right(sample_case):
    right_coordinates_mm = {
        structure.name: mesh.points[:, 0].mean() for structure, mesh in sample_case.meshes.items()
    }
    order = ["spleen", "kidney_left", "aorta", "inferior_vena_cava", "kidney_right"]
    assert sorted(order, key=right_coordinates_mm.get) == order
    assert right_coordinates_mm["liver"] > right_coordinates_mm["inferior_vena_cava"]


@pytest.mark.parametrize(
    ("order", "flipped"), [((2, 0, 1), (True, False, False)), ((1, 0, 2), (False, True, True))]
)
def test_axis_order_changes_nothing(sample_scan, sample_case, order, flipped):
    scan = reorient_volume(sample_scan, order, flipped)
    case = segment(scan)
    assert case.labels.grid.matches(scan.grid)
    assert compute_organ_dice(case.labels, sample_case.labels).min() > 0.99


def test_an_oblique_grid_gives_the_same_organs(sample_scan, sample_case):
    rotation = make_affine(
        Rotation.from_euler("xz", [15, 25], degrees=True).as_matrix(), np.zeros(3)
    )
    grid = Grid(
        (110, 190, 230),
        rotation @ Grid.create_axis_aligned((0, 0, 0), (110, 190, 230), (3, 1.7, 1.7)).affine,
    )
    case = segment(Volume(resample(sample_scan, grid, fill=-1000), grid.affine))
    assert compute_organ_dice(case.labels, sample_case.labels).min() > 0.85


def test_a_rotated_crop_bounds_the_result_and_its_cuts_are_reported(sample_scan, sample_case):
    axes = Rotation.from_euler("z", 20, degrees=True).as_matrix()
    crop = RegionOfInterest(np.array([-95.0, -15, 0]), np.array([220.0, 330, 400]), axes)
    case = segment(sample_scan, Options(crop))
    assert crop.contains(case.labels.grid.to_ras(np.argwhere(case.labels.array))).all()
    assert get_statistics(case, anatomy.LIVER).remarks[0] == "cut by the crop"
    assert not get_statistics(case, anatomy.SPLEEN).cut_by_crop
    assert "liver" in case.warnings[0]
    assert get_statistics(case, anatomy.KIDNEY_RIGHT).remarks == ["outside the crop"]


def test_a_small_crop_gives_the_same_labels_and_calls_no_organ_absent(sample_scan, sample_case):
    crop = RegionOfInterest(sample_case.focus_ras, np.full(3, 60.0))
    case = segment(sample_scan, Options(crop))
    assert np.array_equal(
        case.labels.array, sample_case.labels.array * crop.create_mask(sample_scan.grid)
    )
    assert not any(entry.absent for entry in case.findings)


def test_a_crop_serves_where_no_abdomen_is_found(sample_scan, sample_case, monkeypatch):
    monkeypatch.setattr(localization, "MIN_SCORE", 1)
    case = segment(sample_scan, Options(sample_case.crop))
    assert np.array_equal(case.labels.array, sample_case.labels.array)


def test_an_automatic_crop_that_cuts_an_organ_is_widened(sample_scan, sample_case, monkeypatch):
    monkeypatch.setattr(
        localization.AbdomenLocalizer,
        "find_crop",
        lambda _: RegionOfInterest(np.zeros(3), np.full(3, 180.0)),
    )
    case = segment(sample_scan)
    assert case.warnings == ()
    assert get_statistics(case, anatomy.LIVER).volume_ml == pytest.approx(
        get_statistics(sample_case, anatomy.LIVER).volume_ml, rel=0.02
    )


def test_an_organ_at_the_scans_end_is_reported(sample_scan, sample_labels):
    center_index = int(np.argwhere(sample_labels.array == anatomy.KIDNEY_RIGHT.id)[:, 0].mean())
    case = segment(crop_slices(sample_scan, center_index, len(sample_scan.array)))
    assert get_statistics(case, anatomy.KIDNEY_RIGHT).remarks == ["cut by the scan"]
    assert get_statistics(case, anatomy.STOMACH).remarks == []


@pytest.mark.real_data
def test_unseen_subjects_reach_the_stated_accuracy(real_data):
    scores = []
    for case in list_cases(real_data, "validation"):
        scan, reference = case.read()
        scores.append(compute_organ_dice(segment(scan).labels, reference))
    assert np.mean(scores) >= 0.885


@pytest.mark.real_data
def test_a_scanner_series_gives_its_organs(real_data):
    case = segment(read_scan(real_data / "dicom" / "crlm_1004"))
    reference = read_labels(real_data / "ct" / "crlm_1004_portal_labels.nii.gz")
    assert compute_organ_dice(case.labels, reference).min() > 0.65


@pytest.mark.real_data
@pytest.mark.parametrize(
    "organ", [anatomy.GALLBLADDER, anatomy.SPLEEN, anatomy.KIDNEY_LEFT], ids=lambda s: s.name
)
@pytest.mark.parametrize("subject", range(4))
def test_a_removed_organ_is_absent(real_data, organ, subject):
    scan, labels = list_cases(real_data, "validation")[subject].read()
    scan.array[ndimage.binary_dilation(labels.array == organ.id)] = -90
    case = segment(scan)
    assert [entry.structure for entry in case.findings if entry.absent] == [organ]
    assert organ not in case.meshes


@pytest.mark.real_data
@pytest.mark.parametrize(
    ("name", "start", "stop"), [("acrinflt_001", 0, 36), ("thca_a4ma", 180, 269)]
)
def test_a_pelvis_or_a_chest_is_refused(real_data, name, start, stop):
    scan = read_scan(real_data / "ct" / f"{name}_noncontrast_ct.nii.gz")
    with pytest.raises(InputError, match="No upper abdomen"):
        segment(crop_slices(scan, start, stop))


@pytest.mark.real_data
@pytest.mark.parametrize(
    ("axis", "direction"), list(enumerate(["head to foot", "front to back", "left to right"]))
)
def test_a_scan_with_a_wrong_header_is_refused_not_mislabelled(real_data, axis, direction):
    scan = read_scan(real_data / "ct" / "acrinflt_001_noncontrast_ct.nii.gz")
    with pytest.raises(InputError, match=f"mirrored {direction},"):
        segment(scan.with_array(np.flip(scan.array, axis)))


@pytest.mark.real_data
def test_a_liver_that_regrew_leftward_is_not_taken_for_a_mirrored_one(real_data):
    case = segment(read_scan(real_data / "ct" / "lihc_a10x_portal_ct.nii.gz"))
    assert get_statistics(case, anatomy.LIVER).volume_ml > 900
