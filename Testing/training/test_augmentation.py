from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from AbdoSegLib import anatomy
from AbdoSegLib.dataset.cases import IGNORE_LABEL
from AbdoSegLib.imaging.volume import Volume, make_affine
from AbdoSegLib.training.augmentation import hard_examples, tissue
from AbdoSegLib.training.augmentation.fields import RandomSource
from AbdoSegLib.training.presets import COMPACT, THOROUGH
from AbdoSegLib.training.subjects import TrainingSubject

ORGAN_HU, VEIN_HU = 80, 180
GALLBLADDER, PANCREAS, VEIN = anatomy.GALLBLADDER.id, anatomy.PANCREAS.id, anatomy.PORTAL_VEIN.id
STOMACH, SPLEEN = anatomy.STOMACH.id, anatomy.SPLEEN.id


def create_patch(seed=0):
    labels = torch.zeros(32, 40, 64, dtype=torch.uint8)
    for index, value in enumerate((STOMACH, PANCREAS, GALLBLADDER, SPLEEN)):
        labels[12:24, 10:22, 16 * index + 2 : 16 * index + 14] = value
    labels[16:20, 22:26, 10:40] = VEIN
    labels[:4] = IGNORE_LABEL
    image = torch.where(labels == 0, tissue.FAT_HU, ORGAN_HU).masked_fill(labels == VEIN, VEIN_HU)
    return tissue.Patch(image, labels, RandomSource(seed))


def apply_repeatedly(augment, count=10):
    patches = [create_patch(seed) for seed in range(count)]
    for patch in patches:
        augment(patch)
    return torch.stack([p.image for p in patches]), torch.stack([p.labels for p in patches])


ORIGINAL = create_patch()


@pytest.mark.parametrize(
    ("augment", "expected_changes", "hu_range"),
    [
        (hard_examples.distend_gallbladder, {(0, GALLBLADDER)}, (-10, 90)),
        (hard_examples.dilate_vein, {(0, VEIN), (PANCREAS, VEIN)}, (100, 200)),
        (hard_examples.thin_pancreas, {(PANCREAS, 0)}, (-100, -20)),
        (partial(tissue.remove_organ, label_value=SPLEEN), {(SPLEEN, 0)}, (-110, -20)),
    ],
)
def test_labels_and_tissue_change_together(augment, expected_changes, hu_range):
    images, labels = apply_repeatedly(augment)
    is_changed = labels != ORIGINAL.labels
    before = ORIGINAL.labels.expand_as(labels)[is_changed]
    assert set(zip(before.tolist(), labels[is_changed].tolist(), strict=True)) == expected_changes
    assert hu_range[0] < images[is_changed].median() < hu_range[1]


@pytest.mark.parametrize(
    ("augment", "label_value"),
    [
        (hard_examples.add_adjacent_bowel, 0),
        (hard_examples.add_effusion_or_mass, 0),
        (hard_examples.add_gallstones, GALLBLADDER),
        (hard_examples.add_pancreatic_fat, PANCREAS),
        (hard_examples.dilate_pancreatic_duct, PANCREAS),
        (partial(tissue.fill_lumen, label_value=STOMACH, wall_sigma=1.5), STOMACH),
    ],
)
def test_painting_stays_within_its_label(augment, label_value):
    images, labels = apply_repeatedly(augment)
    assert (labels == ORIGINAL.labels).all()
    is_painted = (images - ORIGINAL.image).abs() > 20
    assert is_painted.sum() > 200
    assert (labels[is_painted] == label_value).all()


def test_a_poorly_enhanced_vein_is_as_dark_as_the_pancreas():
    images, labels = apply_repeatedly(hard_examples.reduce_vein_contrast)
    assert images[labels == VEIN].mean() == pytest.approx(ORGAN_HU, abs=25)


def test_only_the_thorough_sampler_adds_hard_examples():
    volume = Volume(ORIGINAL.image.numpy(), np.diag([2.0, 2, 2, 1]))
    label_map = volume.with_array(ORIGINAL.labels.numpy())
    subject = TrainingSubject.from_volumes(volume, label_map, (-125, 275))

    def compute_mean_variance(sampler, **options):
        shape, preprocessing = (48, 40, 32), COMPACT.preprocessing
        samples = [
            sampler(RandomSource(seed), subject, [subject], shape, preprocessing, **options)
            for seed in range(30)
        ]
        return np.mean([image[labels == 0].var() for image, labels in samples])

    plain = compute_mean_variance(COMPACT.sampler, appearance_probability=0)
    compact = compute_mean_variance(COMPACT.sampler)
    assert 1.2 * plain < compact < compute_mean_variance(THOROUGH.sampler) / 1.2


@given(st.permutations(range(3)), st.tuples(*[st.sampled_from([-1, 1])] * 3))
def test_a_subject_is_sampled_at_ras_positions_in_any_axis_order(order, signs):
    affine = make_affine(np.eye(3)[:, order] * signs * (2, 5, 1.5), (10, -20, 30))
    values = np.arange(4 * 5 * 6, dtype=np.uint8).reshape(4, 5, 6)
    volume = Volume(values, affine)
    subject = TrainingSubject.from_volumes(volume, volume, (-125, 275))
    corners = np.moveaxis(np.indices((2, 2, 2)), 0, -1) * (3, 4, 7)
    positions_ras = torch.tensor(volume.grid.to_ras(corners), dtype=torch.float32)
    image, labels = subject.sample_at(positions_ras, (4, 5, 8))
    np.testing.assert_allclose(image[..., :6], values, atol=1e-3)
    np.testing.assert_array_equal(labels[..., :6], values)
    assert (labels[..., 6:] == IGNORE_LABEL).all()
