from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from AbdoSegLib import anatomy
from AbdoSegLib.anatomy import Role, deserialize_structures, serialize_structures
from AbdoSegLib.anatomy.terminology import (
    SegmentDescription,
    describe_conflicts,
    format_terminology_entry,
    identify_segments,
    map_label_values,
    recognize_structure,
)

STANDARD_SEGMENTS = list(map(SegmentDescription.from_structure, anatomy.KNOWN_STRUCTURES))


def describe_segment(name, coded_type=None):
    entry = format_terminology_entry(coded_type) if coded_type else ""
    return SegmentDescription(name, entry, identifier="Segment_1")


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("Left Kidney", anatomy.KIDNEY_LEFT),
        ("kidney_left", anatomy.KIDNEY_LEFT),
        (" OESOPHAGUS ", anatomy.ESOPHAGUS),
        ("portal_vein_and_splenic_vein", anatomy.PORTAL_VEIN),
        ("adrenal_gland_right", anatomy.ADRENAL_RIGHT),
        ("small intestine", anatomy.SMALL_BOWEL),
        ("kidney", None),
        ("liver cyst", None),
        ("", None),
    ],
)
def test_names_match_in_any_case_and_word_order(name, expected):
    assert recognize_structure(name) == expected


def test_the_registry_identifies_itself_and_has_unique_label_values():
    assert identify_segments(STANDARD_SEGMENTS) == anatomy.KNOWN_STRUCTURES
    assert not describe_conflicts(STANDARD_SEGMENTS)
    assert len({s.id for s in anatomy.KNOWN_STRUCTURES}) == len(anatomy.KNOWN_STRUCTURES)


def test_a_stored_table_takes_its_behaviour_from_the_registry():
    (entry,) = serialize_structures([replace(anatomy.AORTA, id=3)])
    (actual,) = deserialize_structures([entry | {"role": "crossable"}])
    assert actual == replace(anatomy.AORTA, id=3)


@pytest.mark.parametrize("is_inherited", [False, True])
@pytest.mark.parametrize("coded_type", [anatomy.ADRENAL_LEFT, anatomy.LESION, anatomy.DUODENUM])
@pytest.mark.parametrize("name", ["Splenic artery", "splenic vein", "Milzvene", "stent", "Liver"])
def test_a_segment_whose_name_and_code_disagree_is_an_obstacle(name, coded_type, is_inherited):
    others = [s for s in STANDARD_SEGMENTS if is_inherited or s.identifier != coded_type.name]
    *standard, actual = identify_segments([*others, describe_segment(name, coded_type)])
    assert actual.role is Role.OBSTACLE
    assert actual.is_vessel == name.lower().startswith("splenic")
    assert set(standard) <= set(anatomy.KNOWN_STRUCTURES)

    stored = deserialize_structures(serialize_structures([*standard, actual]))
    assert identify_segments(list(map(SegmentDescription.from_structure, stored)))[-1] == actual


def test_a_vessel_with_an_organs_name_is_a_vessel():
    segments = [describe_segment("Pancreas", anatomy.PORTAL_VEIN)]
    assert identify_segments(segments)[0].is_vessel


def test_a_conflict_is_reported_by_name():
    (warning,) = describe_conflicts([*STANDARD_SEGMENTS, describe_segment("Lesion", anatomy.AORTA)])
    assert '"Lesion" has the code of aorta' in warning


def test_a_translated_name_keeps_the_structure():
    stomach = replace(SegmentDescription.from_structure(anatomy.STOMACH), name="Magen")
    (actual,) = identify_segments([stomach])
    assert (actual, actual.display_name) == (anatomy.STOMACH, "Magen")


@pytest.mark.parametrize("step", [1, -1])
def test_a_clone_never_replaces_the_original(step):
    original = SegmentDescription.from_structure(anatomy.STOMACH)
    clone = replace(original, name="Stomach_copy", identifier="Segment_1")
    first, second = identify_segments([original, clone][::step])[::step]
    assert (first, second.instance_of) == (anatomy.STOMACH, "stomach")
    assert map_label_values([first, second], anatomy.ORGANS) == {first.id: first.id}


def test_two_lesions_are_two_segments_of_one_type():
    lesions = identify_segments([describe_segment("Lesion", anatomy.LESION)] * 2)
    assert [(s.name, s.role) for s in lesions] == [
        ("lesion", Role.CROSSABLE),
        ("lesion_2", Role.CROSSABLE),
    ]
    assert set(map_label_values(lesions, anatomy.KNOWN_STRUCTURES).values()) == {19}


@given(
    st.lists(
        st.builds(
            SegmentDescription,
            st.text(max_size=8) | st.sampled_from(["lesion", "route", "../rib", "Structure 20"]),
            st.text(max_size=30)
            | st.sampled_from([s.terminology_entry for s in STANDARD_SEGMENTS]),
            label_value=st.integers(-5, 300),
        )
    )
)
def test_label_values_and_names_are_unique(segments):
    structures = identify_segments(segments)
    assert len({s.id for s in structures}) == len({s.name for s in structures}) == len(segments)
    assert "route" not in {s.name for s in structures}
