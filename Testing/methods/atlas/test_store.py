import json
from dataclasses import replace

import numpy as np
import pytest

from AbdoSegLib import anatomy
from AbdoSegLib.imaging.intensity import SOFT_TISSUE_WINDOW_HU
from AbdoSegLib.methods.atlas.building import assemble_atlas, extract_subject_features
from AbdoSegLib.methods.atlas.inference import AtlasPredictor
from AbdoSegLib.methods.atlas.store import Sampling, load_atlas, save_atlas
from AbdoSegLib.methods.protocol import BodyRegion
from AbdoSegLib.methods.registry import DEFAULT_ATLAS_PATH


def read_archive(path):
    with np.load(path) as archive:
        arrays = dict(archive)
    return json.loads(arrays.pop("description").item()), arrays


def test_a_version_1_atlas_migrates_without_loss(tmp_path):
    save_atlas(load_atlas(DEFAULT_ATLAS_PATH), tmp_path / "atlas.npz")
    old_description, expected = read_archive(DEFAULT_ATLAS_PATH)
    description, actual = read_archive(tmp_path / "atlas.npz")
    assert (old_description["format_version"], description["format_version"]) == (1, 2)
    assert description["body_region"] == "abdomen"
    assert description["sampling"] == old_description["sampling"]
    assert actual.keys() == expected.keys()
    assert all(np.array_equal(actual[key], expected[key]) for key in expected)
    assert load_atlas(tmp_path / "atlas.npz").structures == anatomy.ORGANS


@pytest.mark.parametrize(
    ("structures", "window_hu", "expected"),
    [
        (anatomy.ORGANS, SOFT_TISSUE_WINDOW_HU, True),
        ((*anatomy.ORGANS, anatomy.PORTAL_VEIN), SOFT_TISSUE_WINDOW_HU, True),
        (anatomy.ORGANS, None, False),
        ((anatomy.AORTA,), SOFT_TISSUE_WINDOW_HU, False),
    ],
)
def test_version_1_infers_the_body_region(tmp_path, structures, window_hu, expected):
    description = {
        "format_version": 1,
        "name": "atlas",
        "structures": anatomy.serialize_structures(structures),
        "sampling": {"voxel_mm": 3, "window_hu": window_hu},
        "members": 0,
    }
    arrays = dict.fromkeys(("projections", "histograms", "adjacency"), np.zeros(1))
    np.savez(tmp_path / "atlas.npz", description=json.dumps(description), **arrays)
    assert AtlasPredictor(load_atlas(tmp_path / "atlas.npz")).needs_abdominal_ct == expected


def test_an_atlas_with_a_custom_table_stores_its_body_region(sample_scan, sample_labels):
    sampling = Sampling(4, SOFT_TISSUE_WINDOW_HU)
    structures = (anatomy.LIVER, anatomy.PORTAL_VEIN)
    features = extract_subject_features(sample_scan, sample_labels, structures, sampling)

    def get_body_region(features, structures):
        return assemble_atlas("atlas", [features] * 3, structures, sampling).body_region

    assert get_body_region(features, structures) is BodyRegion.ABDOMEN
    assert get_body_region(replace(features, shows_abdomen=False), structures) is BodyRegion.OTHER
    assert get_body_region(features, (anatomy.AORTA, anatomy.PORTAL_VEIN)) is BodyRegion.OTHER
