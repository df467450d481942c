"""The types that describe a structure."""

from dataclasses import dataclass, field
from enum import StrEnum

# Label values 1 to 19 are fixed by the file formats, and 255 is reserved for "ignore".
FIRST_CUSTOM_LABEL = 20
MAX_LABEL = 254
OVERLAY_PRECEDENCE = 1


class Role(StrEnum):
    """How the planner treats a structure."""

    LUMEN = "lumen"
    OBSTACLE = "obstacle"
    CROSSABLE = "crossable"


class Category(StrEnum):
    """The tissue class of a structure."""

    SOLID_ORGAN = "solid_organ"
    GUT = "gut"
    ARTERY = "artery"
    VEIN = "vein"
    DUCT = "duct"
    # Filled with fluid: the gallbladder, a cyst or a collection.
    CAVITY = "cavity"
    LESION = "lesion"
    LUNG = "lung"
    BONE = "bone"
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class Code:
    """A SNOMED CT concept."""

    value: str
    meaning: str


CYST = Code("367643001", "Cyst")


@dataclass(frozen=True)
class Structure:
    """A row of the registry, or a segment of a label table.

    `id` is the label value and `name` the identity; both are unique within a table. `display_name`
    and `color` are editable, so equality ignores them. `instance_of` names the registry row of a
    further instance, such as `lesion_2`.

    A prediction under `min_volume_ml` is a false positive. `leaves_abdomen` structures may extend
    past the crop, and `removable` ones are often absent after surgery. `uses_stroke_classifier`
    is set where the stroke classifier was trained on the structure. `synonyms` are other tools'
    names and SNOMED CT codes for it, and `keywords` identify it anywhere in a name.
    """

    id: int
    name: str
    display_name: str = field(compare=False)
    color: tuple[int, int, int] = field(compare=False)
    role: Role
    code: Code
    side: Code | None = None
    category: Category = Category.UNKNOWN
    min_volume_ml: float = 0.0
    leaves_abdomen: bool = False
    removable: bool = False
    uses_stroke_classifier: bool = False
    instance_of: str = ""
    synonyms: tuple[str, ...] = field(default=(), compare=False, repr=False)
    keywords: tuple[str, ...] = field(default=(), compare=False, repr=False)

    def __post_init__(self) -> None:
        # `name` becomes a file name, and `id` a uint8 voxel value.
        if not self.name.isidentifier() or not 0 < self.id <= MAX_LABEL:
            raise ValueError(f"name {self.name!r} must be an identifier, id {self.id} in 1..254")

    @property
    def type_name(self) -> str:
        """The name that all instances share: "lesion" for both `lesion` and `lesion_2`."""
        return self.instance_of or self.name

    @property
    def is_vessel(self) -> bool:
        return self.category in (Category.ARTERY, Category.VEIN)

    @property
    def is_tubular(self) -> bool:
        return self.is_vessel or self.category is Category.DUCT

    @property
    def precedence(self) -> int:
        """In an overlap, a label map shows vessels and ducts, then lesions, then the rest."""
        if self.is_tubular:
            return OVERLAY_PRECEDENCE + 1
        is_overlay = self.category is Category.LESION or self.code == CYST
        return OVERLAY_PRECEDENCE if is_overlay else 0


StructureTable = tuple[Structure, ...]
