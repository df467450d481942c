"""Endoscope presets, which users may edit."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from AbdoSegLib.errors import InputError, NewerFormatError
from AbdoSegLib.storage.formats import FileFormat
from AbdoSegLib.storage.paths import DATA_DIRECTORY

DEFAULT_SCOPES_PATH = DATA_DIRECTORY / "scopes.json"
SCOPES_FORMAT = FileFormat("scopes", "give a file like data/scopes.json")
DUODENOSCOPE = "duodenoscope"
KINDS = ("linear", "radial", DUODENOSCOPE)
LIMITS = {
    "sector_deg": (10, 360),
    "depth_mm": (10, 150),
    "reach_mm": (5, 100),
    "angle_allowance_deg": (0, 90),
    "insertion_limit_mm": (0, 400),
}
DEFAULT_ANGLE_ALLOWANCE_DEG = 20.0
DEFAULT_INSERTION_LIMIT_MM = 150.0
DESCRIPTIONS = {
    "sector_deg": "sector",
    "depth_mm": "imaging depth",
    "reach_mm": "needle reach",
    "needle_angles_deg": "needle angles",
    "angle_allowance_deg": "allowance for bending",
    "insertion_limit_mm": "insertion past the pylorus",
}


@dataclass(frozen=True)
class Scope:
    """Needle angles are from the shaft's forward direction. `assumed` names unsourced values.

    Bending the tip and pressing on the wall widen `needle_angles_deg` by `angle_allowance_deg` at
    each end. `insertion_limit_mm` is measured along the route from the start of the duodenum.
    """

    name: str
    kind: str
    sector_deg: float
    depth_mm: float
    reach_mm: float
    needle_angles_deg: tuple[float, float]
    assumed: tuple[str, ...] = ()
    angle_allowance_deg: float = DEFAULT_ANGLE_ALLOWANCE_DEG
    insertion_limit_mm: float = DEFAULT_INSERTION_LIMIT_MM

    def __post_init__(self) -> None:
        for key, (low, high) in LIMITS.items():
            if not low <= getattr(self, key) <= high:
                raise InputError(f"The {DESCRIPTIONS[key]} ({key}) must be from {low} to {high}.")
        min_angle_deg, max_angle_deg = self.needle_angles_deg
        if self.kind not in KINDS or not 0 <= min_angle_deg <= max_angle_deg <= 180:
            raise InputError(
                "A scope is linear or radial, or a duodenoscope, with needle angles from 0 to 180."
            )

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "Scope":
        min_angle_deg, max_angle_deg = map(float, fields["needle_angles_deg"])
        return cls(
            " ".join(fields["name"].split()),
            str(fields["kind"]).strip().lower(),
            float(fields["sector_deg"]),
            float(fields["depth_mm"]),
            float(fields["reach_mm"]),
            (min_angle_deg, max_angle_deg),
            tuple(
                key for key in DESCRIPTIONS if key in fields.get("assumed", ()) or key not in fields
            ),
            float(fields.get("angle_allowance_deg", DEFAULT_ANGLE_ALLOWANCE_DEG)),
            float(fields.get("insertion_limit_mm", DEFAULT_INSERTION_LIMIT_MM)),
        )

    @property
    def has_needle(self) -> bool:
        return self.kind == "linear"

    def to_dict(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "kind": self.kind,
            "sector_deg": self.sector_deg,
            "depth_mm": self.depth_mm,
            "reach_mm": self.reach_mm,
            "needle_angles_deg": list(self.needle_angles_deg),
            "angle_allowance_deg": self.angle_allowance_deg,
            "insertion_limit_mm": self.insertion_limit_mm,
            "assumed": list(self.assumed),
        }

    @property
    def summary(self) -> str:
        values = {
            "sector_deg": f"{self.sector_deg:g}°",
            "depth_mm": f"{self.depth_mm:g} mm",
            "reach_mm": f"{self.reach_mm:g} mm",
            "needle_angles_deg": "{:g}-{:g}°".format(*self.needle_angles_deg),
            "angle_allowance_deg": f"{self.angle_allowance_deg:g}°",
            "insertion_limit_mm": f"{self.insertion_limit_mm:g} mm",
        }
        if self.kind == DUODENOSCOPE:
            values = {"insertion_limit_mm": values["insertion_limit_mm"]}
        elif not self.has_needle:
            values = {key: values[key] for key in ("sector_deg", "depth_mm")}
        return f"{self.name}: " + ", ".join(
            f"{DESCRIPTIONS[key]} {value}{' (assumed)' if key in self.assumed else ''}"
            for key, value in values.items()
        )


def read_scopes(path: Path = DEFAULT_SCOPES_PATH) -> list[Scope]:
    """The first is the default."""
    try:
        file = SCOPES_FORMAT.migrate_document(json.loads(path.read_bytes()), str(path))
        first, *rest = map(Scope.from_dict, file["scopes"])
    except OSError as error:
        raise InputError(f"The scope presets {path} cannot be opened; check the path.") from error
    except json.JSONDecodeError as error:
        raise InputError(f"{path} is not valid JSON at line {error.lineno}; correct it.") from error
    except KeyError as error:
        raise InputError(f"The scope presets {path} lack {error}; add it.") from error
    except NewerFormatError:
        raise
    except (AttributeError, TypeError, ValueError, InputError) as error:
        raise InputError(f"The scope presets {path} cannot be used: {error}") from error
    return [first, *rest]
