import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from AbdoSegLib import anatomy
from AbdoSegLib.cli.main import main
from AbdoSegLib.correction.corrector import Corrector, correct
from AbdoSegLib.correction.history_text import HistoryWriter, parse_history
from AbdoSegLib.correction.local_graph_cut import compute_stroke_diff
from AbdoSegLib.correction.strokes import Stroke
from AbdoSegLib.dataset.cases import list_cases
from AbdoSegLib.errors import InputError
from AbdoSegLib.evaluation.overlap import compute_dice_scores
from AbdoSegLib.evaluation.simulated_user import StrokeSimulationConfig, simulate_strokes
from AbdoSegLib.imaging.reading import read_labels
from AbdoSegLib.imaging.sample import SAMPLE_CT, SAMPLE_LABELS
from AbdoSegLib.imaging.volume import Volume
from AbdoSegLib.imaging.writing import write_volume
from AbdoSegLib.pipeline import segment
from AbdoSegLib.segmentation import Segmentation, read_segmentation
from Testing.shapes import compute_voxel_positions, crop_slices, reorient_volume

SPLEEN, LIVER = anatomy.SPLEEN.id, anatomy.LIVER.id


def create_ball_mask(volume, center_ras, radius_mm):
    return np.linalg.norm(compute_voxel_positions(volume.grid) - center_ras, axis=-1) < radius_mm


def find_extreme_point(labels, label_value, direction):
    points = labels.grid.to_ras(np.argwhere(labels.array == label_value))
    return points[(points @ direction).argmax()]


def simulate_stroke(corrupted, reference, label_value):
    return simulate_strokes(
        reference.with_array(corrupted), reference.array, label_value, StrokeSimulationConfig()
    )[0]


@pytest.fixture
def missed_lobe(sample_labels):
    lobe = create_ball_mask(
        sample_labels, find_extreme_point(sample_labels, SPLEEN, [0, 0, -1]), 35
    )
    lobe &= sample_labels.array == SPLEEN
    return lobe, np.where(lobe, 0, sample_labels.array)


def test_one_stroke_restores_a_missed_lobe_and_changes_no_distant_voxel(
    sample_scan, sample_labels, missed_lobe
):
    lobe, corrupted = missed_lobe
    corrupted[sample_labels.array == anatomy.GALLBLADDER.id] = 0
    labels = corrupted.copy()
    Corrector(sample_scan, labels).draw(simulate_stroke(corrupted, sample_labels, SPLEEN))
    assert (labels[lobe] == SPLEEN).mean() > 0.8
    false_positives = (labels != corrupted) & ~lobe
    assert false_positives.sum() < 0.15 * lobe.sum()
    distance_mm = ndimage.distance_transform_edt(
        sample_labels.array != SPLEEN, sample_scan.grid.spacing
    )
    assert distance_mm[false_positives].max() < 10


@pytest.mark.parametrize("removes", [False, True])
@pytest.mark.parametrize("radius_mm", [7, 16])
def test_one_stroke_removes_a_false_island(sample_scan, sample_labels, removes, radius_mm):
    center = find_extreme_point(sample_labels, anatomy.DUODENUM.id, [0, 0, -1]) + np.array(
        [-45, 45, 0]
    )
    island = create_ball_mask(sample_labels, center, radius_mm) & (sample_labels.array == 0)
    labels = np.where(island, np.uint8(SPLEEN), sample_labels.array)
    voxels = simulate_stroke(labels, sample_labels, SPLEEN).voxels
    Corrector(sample_scan, labels).draw(Stroke(SPLEEN if removes else 0, voxels, removes))
    assert np.array_equal(labels, sample_labels.array)


def test_removed_voxels_get_the_label_of_a_similar_neighbor(sample_scan, sample_labels):
    mislabelled = create_ball_mask(
        sample_labels, find_extreme_point(sample_labels, anatomy.GALLBLADDER.id, [0, 0, 1]), 22
    )
    mislabelled &= sample_labels.array == LIVER
    labels = np.where(mislabelled, np.uint8(anatomy.GALLBLADDER.id), sample_labels.array)
    voxels = simulate_stroke(labels, sample_labels, anatomy.GALLBLADDER.id).voxels
    Corrector(sample_scan, labels).draw(Stroke(anatomy.GALLBLADDER.id, voxels, removes=True))
    assert (labels[mislabelled] == LIVER).mean() > 0.5


def test_a_stroke_removes_only_the_small_components_that_it_disconnects(sample_scan):
    labels = np.zeros(sample_scan.array.shape, np.uint8)
    labels[48:53, 68:75, 68:75] = labels[50, 71, 75:78] = labels[48, 68, 77] = SPLEEN

    def estimate_logits(context, candidates):
        protrusion = context.patch.create_mask(np.array([[50, 71, 76], [50, 71, 77]]))
        return np.where(protrusion, -20.0, 20.0)[candidates]

    stroke = Stroke(SPLEEN, np.array([[50, 71, 70]]), removes=True)
    compute_stroke_diff(sample_scan, labels, stroke, [], {}, estimate_logits).apply(labels)
    assert np.argwhere(labels).tolist() == [[48, 68, 77]]


def test_a_stroke_creates_a_vessel_along_its_contrast():
    z, y, x = np.indices((40, 70, 90))
    vessel = np.hypot(2 * (z - 20), y - 35 - 8 * np.sin(x / 15)) < 5
    image = np.where(vessel, 170, np.where(y < 12, -100, 70))
    noise = np.random.default_rng(0).normal(0, 12, image.shape)
    scan, labels = Volume(image + noise, np.diag([2.0, 1, 1, 1])), np.zeros(image.shape, np.uint8)
    line = [(20, round(35 + 8 * np.sin(column / 15)), column) for column in range(30, 60)]
    Corrector(scan, labels).draw(Stroke(anatomy.PORTAL_VEIN.id, np.array(line)))
    assert (labels[vessel & (abs(x - 45) < 25)] > 0).mean() > 0.85
    assert np.count_nonzero(labels[~vessel]) < 0.15 * np.count_nonzero(labels)


@st.composite
def strokes(draw):
    """Strokes that are close together, where several organs of the sample meet."""
    start = np.array(
        [draw(st.integers(8, 11)), draw(st.integers(60, 66)), draw(st.integers(70, 76))]
    )
    step = np.array(draw(st.sampled_from([(0, 0, 1), (0, 1, 1), (0, 1, 0)])))
    label = draw(st.sampled_from([0, 5, 7, 8, 14]))
    return Stroke(label, start + np.outer(range(8), step), bool(label) and draw(st.booleans()))


@pytest.fixture(scope="module")
def pancreas_slices(sample_scan, sample_labels):
    plane = int(np.argwhere(sample_labels.array == anatomy.PANCREAS.id)[:, 0].mean())
    return [crop_slices(volume, plane - 10, plane + 10) for volume in (sample_scan, sample_labels)]


def apply_strokes(pancreas_slices, stroke_list):
    corrector = Corrector(pancreas_slices[0], pancreas_slices[1].array.copy())
    states = [corrector.labels.copy()]
    for stroke in stroke_list:
        corrector.draw(stroke)
        states.append(corrector.labels.copy())
    return corrector, states


@settings(max_examples=12)
@given(st.lists(strokes(), min_size=2, max_size=5), st.data())
def test_strokes_are_hard_constraints_and_history_is_exact(pancreas_slices, stroke_list, data):
    corrector, states = apply_strokes(pancreas_slices, stroke_list)
    latest = {tuple(voxel): stroke for stroke in stroke_list for voxel in stroke.voxels.tolist()}
    for voxel, stroke in latest.items():
        assert (corrector.labels[voxel] == stroke.label) != stroke.removes

    reopened = Corrector(
        pancreas_slices[0],
        states[-1].copy(),
        steps=parse_history(HistoryWriter().format_history(corrector.steps)),
    )
    for state in reversed(states[:-1]):
        reopened.undo()
        assert np.array_equal(reopened.labels, state)
    for state in states[1:]:
        reopened.redo()
        assert np.array_equal(reopened.labels, state)

    index = data.draw(st.integers(0, len(stroke_list) - 1))
    reopened.delete(index)
    assert np.array_equal(
        reopened.labels,
        apply_strokes(pancreas_slices, stroke_list[:index] + stroke_list[index + 1 :])[1][-1],
    )
    reopened.undo()
    assert np.array_equal(reopened.labels, states[-1])


def test_deleting_a_stroke_keeps_a_later_edit_by_another_tool(pancreas_slices):
    corrector, states = apply_strokes(
        pancreas_slices, [Stroke(14, np.array([[10, 62, 72], [10, 62, 73]]))]
    )
    box = (slice(0, 4),) * 3
    corrector.record_edit(box, np.full((4, 4, 4), 19, np.uint8))
    corrector.delete(0)
    states[0][box] = 19
    assert np.array_equal(corrector.labels, states[0])


@pytest.mark.parametrize(
    ("stroke", "cause"),
    [
        (Stroke(7, np.array([[0, 0, -1]])), "outside the scan"),
        (Stroke(7, np.array([[0, 0, 9999]])), "outside the scan"),
        (Stroke(7, np.empty((0, 3), int)), "outside the scan"),
        (Stroke(300, np.array([[1, 1, 1]])), "id 300"),
    ],
)
def test_an_invalid_stroke_changes_nothing(pancreas_slices, stroke, cause):
    corrector, (before,) = apply_strokes(pancreas_slices, [])
    with pytest.raises(InputError, match=cause):
        corrector.draw(stroke)
    assert np.array_equal(corrector.labels, before)
    assert not corrector.can_undo


def create_stroke_image(stroke_list, template):
    image = np.zeros(template.array.shape, np.uint8)
    for stroke in stroke_list:
        image[tuple(stroke.voxels.T)] = stroke.label or 255
    return template.with_array(image)


def test_correction_works_in_another_axis_order(sample_scan, sample_labels, missed_lobe):
    lobe, corrupted = missed_lobe
    image = create_stroke_image([simulate_stroke(corrupted, sample_labels, SPLEEN)], sample_labels)
    volumes = (sample_scan, sample_labels.with_array(corrupted), image, image.with_array(lobe))
    scan, labels, image, lobe = (
        reorient_volume(item, [2, 0, 1], (True, False, True)) for item in volumes
    )
    result = correct(scan, Segmentation.from_ids(labels), image).labels.array
    assert (result[lobe.array] == SPLEEN).mean() > 0.8


def test_the_command_corrects_and_refuses_bad_strokes(
    tmp_path, sample_labels, missed_lobe, capfd, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    lobe, corrupted = missed_lobe
    image = create_stroke_image([simulate_stroke(corrupted, sample_labels, SPLEEN)], sample_labels)
    files = {
        "corrupted": image.with_array(corrupted),
        "good": image,
        "unknown": image.with_array(image.array * 77),
        "short": crop_slices(image, 0, 20),
    }
    for name, volume in files.items():
        write_volume(volume, tmp_path / f"{name}.nii.gz")

    def run_correct(strokes_file, output):
        return main(
            ["correct", str(SAMPLE_CT), "corrupted.nii.gz", f"{strokes_file}.nii.gz", "-o", output]
        )

    for name, cause in (("unknown", "id 77"), ("short", "another grid")):
        assert run_correct(name, "bad.nii.gz") == 2
        assert cause in capfd.readouterr().err
    assert not (tmp_path / "bad.nii.gz").exists()
    assert run_correct("good", "corrupted.nii.gz") == 2
    assert run_correct("good", "fixed.seg.nrrd") == run_correct("good", "fixed.nii.gz") == 0
    fixed = read_labels("fixed.nii.gz")
    assert fixed.grid.matches(read_labels(SAMPLE_LABELS).grid)
    assert (fixed.array[lobe] == SPLEEN).mean() > 0.8
    assert np.array_equal(read_segmentation("fixed.seg.nrrd").labels.array, fixed.array)


@pytest.mark.real_data
def test_five_strokes_improve_every_hard_organ_of_an_unseen_scan(real_data):
    (case,) = (case for case in list_cases(real_data, "validation") if "crlm" in case.name)
    scan, reference = case.read()
    organs = [item for item in anatomy.PAPER_STRUCTURES if item.id in (3, 4, 6, 7, 8)]
    labels = segment(scan).labels
    before = compute_dice_scores(labels.array, reference.array, organs)
    corrector = Corrector(scan, labels.array)
    for label_value in organs * 5:
        for stroke in simulate_strokes(
            labels, reference.array, label_value.id, StrokeSimulationConfig()
        ):
            corrector.draw(stroke)
    after = compute_dice_scores(labels.array, reference.array, organs)
    assert all(after[label_value] > before[label_value] for label_value in organs)
    assert sum(1 - dice for dice in after.values()) < 0.7 * sum(
        1 - dice for dice in before.values()
    )
