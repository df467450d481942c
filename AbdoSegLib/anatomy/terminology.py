"""Identification of segments from their names and Slicer's `TerminologyEntry` tags."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import count
from unicodedata import normalize

from AbdoSegLib import anatomy
from AbdoSegLib.anatomy import (
    KNOWN_STRUCTURES,
    REGISTRY,
    Category,
    Code,
    Role,
    Structure,
    StructureTable,
    create_custom_structure,
)
from AbdoSegLib.errors import InputError

# Slicer's general list lacks the vena cava.
TERMINOLOGY = "Segmentation category and type - DICOM master list"
REGIONS = "Anatomic codes - DICOM master list"
ANATOMICAL = Code("123037004", "Anatomical Structure")
ALTERED = Code("49755003", "Morphologically Altered Structure")
CATEGORIES = {anatomy.TISSUE: anatomy.TISSUE, anatomy.MASS: ALTERED, anatomy.CYST: ALTERED}
MAX_NAME_LENGTH = 48
# A name becomes a file name. These belong to the plan's models, or to devices on Windows.
RESERVED_NAME = re.compile(r"route|(needle|bridge|structure)_\d+|con|prn|aux|nul|(com|lpt)\d")


@dataclass(frozen=True)
class SegmentDescription:
    """A segment as a file or a scene stores it.

    `label_value` is kept where the registry assigns none. `identifier` is Slicer's segment ID,
    which is the structure's name in the segments that AbdoSeg creates.
    """

    name: str
    terminology_entry: str = ""
    color: tuple[int, int, int] | None = None
    label_value: int = 0
    identifier: str = ""

    @classmethod
    def from_structure(cls, structure: Structure) -> "SegmentDescription":
        entry = format_terminology_entry(structure)
        return cls(structure.display_name, entry, structure.color, structure.id, structure.name)


@dataclass(frozen=True)
class _Match:
    """`template` is None for a custom structure. The lowest `rank` of a type gets its id."""

    template: Structure | None
    rank: int | None = None
    conflicting_type: Structure | None = None


def get_category(structure: Structure) -> Code:
    return CATEGORIES.get(structure.code, ANATOMICAL)


def format_terminology_entry(structure: Structure) -> str:
    codes = [
        f"SCT^{code.value}^{code.meaning}" if code else "^^"
        for code in (get_category(structure), structure.code, structure.side)
    ]
    return "~".join([TERMINOLOGY, *codes, REGIONS, "^^", "^^"])


def create_name(display_name: str) -> str:
    """Convert a display name to snake case."""
    return "_".join(re.findall(r"\w+", normalize("NFKC", display_name).casefold()))


def _split_words(text: str) -> tuple[str, ...]:
    return tuple(sorted(re.findall(r"[^\W\d_]+|\d+", text.casefold())))


def _list_names(structure: Structure) -> list[str]:
    meaning = f"{structure.code.meaning} {structure.side.meaning if structure.side else ''}"
    code = f"{structure.code.value} {structure.side.value if structure.side else ''}"
    return [structure.name, structure.display_name, meaning, code, *structure.synonyms]


_TYPES_BY_WORDS = {_split_words(name): s for s in KNOWN_STRUCTURES for name in _list_names(s)}


def recognize_structure(name: str) -> Structure | None:
    """Look up a name, synonym or code, ignoring case, separators and word order."""
    return _TYPES_BY_WORDS.get(_split_words(name))


def _infer_type(name: str) -> Structure | None:
    """Also recognise "Lesion 2", "Stomach_copy" and, by a keyword, "Splenic artery"."""
    words = tuple(word for word in _split_words(name) if word != "copy" and not word.isdecimal())
    by_keyword = (s for s in KNOWN_STRUCTURES if not set(words).isdisjoint(s.keywords))
    return _TYPES_BY_WORDS.get(words) or next(by_keyword, None)


def _parse_coded_type(entry: str) -> Structure | None:
    codes = re.findall(r"~[^~^]*\^([^~^]*)\^([^~]*)", entry)
    codes += [("", "")] * 3
    (value, meaning), (side, _) = codes[1], codes[2]
    return (
        recognize_structure(f"{value} {side}") or recognize_structure(value) or _infer_type(meaning)
    )


def _match_segment(segment: SegmentDescription, coded: Structure | None, inherited: bool) -> _Match:
    """`inherited` means that another segment is a better match for the type `coded`."""
    exact, named = recognize_structure(segment.name), _infer_type(segment.name)
    is_renamed_original = coded is not None and segment.identifier == coded.name
    if coded is None or named is coded:
        if is_renamed_original:
            return _Match(named, 0)
        return _Match(named, 1 if exact else None)
    if not inherited and not exact:
        if named:
            is_consistent = coded.is_tubular and named.category is coded.category
        else:
            type_words = {word for name in _list_names(coded) for word in _split_words(name)}
            has_common_word = not type_words.isdisjoint(
                set(_split_words(segment.name)) - {"left", "right", "gland"}
            )
            is_consistent = coded.role is Role.OBSTACLE or is_renamed_original or has_common_word
        if is_consistent:
            return _Match(coded, 0 if is_renamed_original else 2)
    # The name and the code disagree, so every outcome below is an obstacle.
    if coded.is_tubular and not inherited and not (named and named.is_tubular):
        return _Match(coded, None, coded)
    if named and named.role is not Role.OBSTACLE:
        # The code is kept, so that the segment is still an obstacle in a file that we write.
        obstacle = replace(named, role=Role.OBSTACLE, code=coded.code, side=coded.side)
        return _Match(obstacle, None, coded)
    return _Match(named, 3 if exact else None, coded)


def _match_segments(segments: Sequence[SegmentDescription]) -> list[_Match]:
    """Segment Editor's Add copies the last segment's code, and renaming does not clear it."""
    coded_types = [_parse_coded_type(segment.terminology_entry) for segment in segments]
    priorities = [
        (segment.identifier != coded.name, _infer_type(segment.name) is not coded, index)
        for index, (segment, coded) in enumerate(zip(segments, coded_types, strict=True))
        if coded
    ]
    primary_indices = {coded_types[index]: index for *_, index in sorted(priorities, reverse=True)}
    return [
        _match_segment(segment, coded, primary_indices.get(coded) != index)
        for index, (segment, coded) in enumerate(zip(segments, coded_types, strict=True))
    ]


def identify_segments(segments: Sequence[SegmentDescription]) -> StructureTable:
    """Return a structure for each segment, with a unique label value and name.

    The best match for a registry row gets that row's value and name. Others, such as a second
    lesion or a clone, are instances of the row.
    """
    matches = _match_segments(segments)
    ranked = [(match.rank, index) for index, match in enumerate(matches) if match.rank is not None]
    primaries = {matches[index].template: index for _, index in sorted(ranked, reverse=True)}
    structures = {index: template for template, index in primaries.items() if template}
    available = set(range(anatomy.FIRST_CUSTOM_LABEL, anatomy.MAX_LABEL + 1))
    available -= {structure.id for structure in structures.values()}
    others = [index for index in range(len(segments)) if index not in structures]
    if len(others) > len(available):
        raise InputError(
            f"The segmentation has {len(others)} non-standard segments, and the limit is "
            f"{len(available)}; remove the unneeded ones."
        )
    avoided = {s.label_value for s in segments} | {s.id for s in KNOWN_STRUCTURES}
    names = set(REGISTRY)
    for index in others:
        segment, template = segments[index], matches[index].template
        value = segment.label_value
        if value not in available:
            value = min(available - avoided or available)
        available.remove(value)
        names.add(name := _create_unique_name(segment.name, value, names))
        structures[index] = (
            replace(template, id=value, name=name, instance_of=template.name)
            if template
            else replace(create_custom_structure(value), name=name)
        )
    return tuple(_apply_display(structures[i], segment) for i, segment in enumerate(segments))


def _create_unique_name(display_name: str, label_value: int, used_names: set[str]) -> str:
    stem = create_name(display_name)[:MAX_NAME_LENGTH]
    names = (f"{stem}_{number}" if number > 1 else stem for number in count(1))
    name = next(name for name in names if name not in used_names)
    is_usable = stem and name.isidentifier() and not RESERVED_NAME.fullmatch(name)
    return name if is_usable else f"structure_{label_value}"


def _apply_display(structure: Structure, segment: SegmentDescription) -> Structure:
    is_default_name = not segment.name.strip() or (
        structure.name in REGISTRY and _split_words(segment.name) == _split_words(structure.name)
    )
    display_name = structure.display_name if is_default_name else " ".join(segment.name.split())
    return replace(structure, display_name=display_name, color=segment.color or structure.color)


def describe_conflicts(segments: Sequence[SegmentDescription]) -> tuple[str, ...]:
    """Return a warning for each segment whose name and code disagree."""
    return tuple(
        f'The segment "{segment.name}" has the code of '
        f"{match.conflicting_type.display_name.lower()}, so "
        "it is treated as an obstacle. To change its type, double-click its colour in Slicer."
        for segment, match in zip(segments, _match_segments(segments), strict=True)
        if match.conflicting_type and not (match.template and match.template.is_tubular)
    )


def map_label_values(source: Iterable[Structure], target: Iterable[Structure]) -> dict[int, int]:
    """Map each source label value to that of the same structure in `target`, if it has one.

    An instance maps to its type, unless that is a single organ: then the instance is a clone.
    """
    values_by_name = {structure.name: structure.id for structure in target}
    label_values = {}
    for structure in source:
        names = [structure.name]
        if structure.name not in REGISTRY:
            names.append(create_name(structure.display_name))
        if structure.category is not Category.SOLID_ORGAN and structure.role is not Role.LUMEN:
            names.append(structure.type_name)
        if name := next((name for name in names if name in values_by_name), None):
            label_values[structure.id] = values_by_name[name]
    return label_values
