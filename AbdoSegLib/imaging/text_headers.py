"""The geometry in NRRD and MetaImage headers. ITK replaces a missing or invalid field silently."""

import re
from pathlib import Path

import numpy as np

from AbdoSegLib.imaging.limits import create_damage_error, create_geometry_error, is_invertible
from AbdoSegLib.imaging.volume import RAS_TO_LPS, REVERSE_INDEX, Array, make_affine

MAX_HEADER_BYTES = 2**26
# ITK's NRRD parser crashes when it reports an error in a long line.
MAX_NRRD_FIELD_LENGTH = 512
MM_PER_UNIT = {"": 1, "?": 1, "mm": 1, "cm": 10, "m": 1000, "um": 0.001, "microns": 0.001}
NRRD_SPACE_SIGNS = {
    "ras": (1, 1, 1),
    "right-anterior-superior": (1, 1, 1),
    "las": (-1, 1, 1),
    "left-anterior-superior": (-1, 1, 1),
    "lps": (-1, -1, 1),
    "left-posterior-superior": (-1, -1, 1),
}
# A letter of AnatomicalOrientation names the side at which an axis starts.
LPS_DIRECTIONS = dict(zip("RAILPS", np.vstack([np.eye(3), -np.eye(3)]), strict=True))

type Fields = dict[str, str]


def read_nrrd_affine(path: Path) -> Array:
    fields = _read_fields(path, ": ", is_detached=path.suffix.lower() == ".nhdr")
    space = fields.get("space", "missing").lower()
    if (signs := NRRD_SPACE_SIGNS.get(space.removesuffix("-time"))) is None:
        raise create_geometry_error(path, f"field `space` is {space}, not RAS, LAS or LPS")
    scale = _parse_unit(fields, "space units", path)
    linear = _parse_numbers(fields, ("space directions",), 9, path).reshape(3, 3).T
    affine = make_affine(linear, _parse_numbers(fields, ("space origin",), 3, path))
    if not is_invertible(affine):
        raise create_geometry_error(path, "field `space directions` has a zero or repeated axis")
    in_ras: Array = np.diag([*np.multiply(signs, scale), 1]) @ affine @ REVERSE_INDEX
    return in_ras


def read_metaimage_affine(path: Path) -> Array:
    fields = _read_fields(path, "=", is_detached=False)
    spacing = _parse_numbers(fields, ("ElementSpacing", "ElementSize"), 3, path)
    origin = _parse_numbers(fields, ("Offset", "Position", "Origin"), 3, path)
    if not spacing.all():
        raise create_geometry_error(path, "field `ElementSpacing` has a zero")
    code = fields.get("anatomicalorientation", "").upper()
    has_code = len(code) == 3 and set(code) <= LPS_DIRECTIONS.keys()
    matrix_names = ("TransformMatrix", "Rotation", "Orientation")
    if has_code and not any(name.lower() in fields for name in matrix_names):
        axes = np.column_stack([LPS_DIRECTIONS[letter] for letter in code])
    else:
        axes = _parse_numbers(fields, matrix_names, 9, path).reshape(3, 3).T
        # Many writers put RAI beside any matrix.
        if has_code and code != "RAI" and np.array_equal(axes, np.eye(3)):
            raise create_geometry_error(
                path, f"TransformMatrix is the identity and AnatomicalOrientation is {code}"
            )
    lengths = np.linalg.norm(axes, axis=0)
    if not (np.allclose(lengths, 1, atol=0.02) and is_invertible(make_affine(axes, 0))):
        raise create_geometry_error(path, "field `TransformMatrix` is not three unit axes")
    scale = _parse_unit(fields, "DistanceUnits", path)
    affine = make_affine(axes / lengths * spacing * scale, origin * scale)
    in_ras: Array = RAS_TO_LPS @ affine @ REVERSE_INDEX
    return in_ras


def _read_fields(path: Path, separator: str, *, is_detached: bool) -> Fields:
    """Return the header's values by lower-case name."""
    fields: Fields = {}
    remaining_bytes = MAX_HEADER_BYTES
    with path.open("rb") as file:
        while line := file.readline(remaining_bytes).decode("latin-1"):
            remaining_bytes -= len(line)
            name, _, value = line.partition(separator)
            if name.strip() == "ElementDataFile" or (separator != "=" and not line.strip()):
                return fields
            is_free_text = separator == "=" or ":=" in name or name.startswith(("#", "content"))
            if len(line) > MAX_NRRD_FIELD_LENGTH and not is_free_text:
                raise create_damage_error(path)
            fields[name.strip().lower()] = value.strip()
    if is_detached and remaining_bytes:
        return fields
    raise create_damage_error(path)


def _parse_numbers(fields: Fields, names: tuple[str, ...], count: int, path: Path) -> Array:
    """Parse the first of the synonyms in `names` that the header has."""
    name = next((name for name in names if name.lower() in fields), None)
    if name is None:
        raise create_geometry_error(path, f"field `{names[0]}` is missing")
    try:
        words = re.findall(r"[^\s(),]+", fields[name.lower()].replace("none", ""))
        numbers = np.array(words, float)
    except ValueError:
        numbers = np.empty(0)
    if len(numbers) != count or not np.isfinite(numbers).all():
        raise create_geometry_error(path, f"field `{name}` is not {count} finite numbers")
    return numbers


def _parse_unit(fields: Fields, name: str, path: Path) -> float:
    text = fields.get(name.lower(), "").lower().replace('"', " ")
    unit, *other_units = set(re.sub("millimet(er|re)s?", "mm", text).split()) or {""}
    if other_units or unit not in MM_PER_UNIT:
        raise create_geometry_error(path, f"field `{name}` is not one of mm, cm, m and um")
    return MM_PER_UNIT[unit]
