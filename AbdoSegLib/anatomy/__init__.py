"""The structure registry. Adding a standard structure takes one `_register` row."""

import colorsys
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from AbdoSegLib.anatomy.structure import CYST as CYST
from AbdoSegLib.anatomy.structure import FIRST_CUSTOM_LABEL as FIRST_CUSTOM_LABEL
from AbdoSegLib.anatomy.structure import MAX_LABEL as MAX_LABEL
from AbdoSegLib.anatomy.structure import OVERLAY_PRECEDENCE as OVERLAY_PRECEDENCE
from AbdoSegLib.anatomy.structure import Category as Category
from AbdoSegLib.anatomy.structure import Code as Code
from AbdoSegLib.anatomy.structure import Role as Role
from AbdoSegLib.anatomy.structure import Structure as Structure
from AbdoSegLib.anatomy.structure import StructureTable as StructureTable

REGISTRY: dict[str, Structure] = {}

LEFT = Code("7771000", "Left")
RIGHT = Code("24028007", "Right")
TISSUE = Code("85756007", "Tissue")
MASS = Code("4147007", "Mass")
_KIDNEY = Code("64033007", "Kidney")
_ADRENAL = Code("23451007", "Adrenal gland")


def _register(
    label_value: int,
    name: str,
    display_name: str,
    color: tuple[int, int, int],
    role: Role,
    category: Category,
    code: Code,
    **attributes: Any,
) -> Structure:
    structure = Structure(
        label_value, name, display_name, color, role, code, category=category, **attributes
    )
    return REGISTRY.setdefault(name, structure)


# Slicer's standard colours for liver and stomach are nearly equal, so these are our own.
# fmt: off
SPLEEN = _register(
    1, "spleen", "Spleen", (157, 108, 192), Role.OBSTACLE, Category.SOLID_ORGAN,
    Code("78961009", "Spleen"), min_volume_ml=10, removable=True, uses_stroke_classifier=True)
KIDNEY_LEFT = _register(
    2, "kidney_left", "Left kidney", (64, 176, 166), Role.OBSTACLE, Category.SOLID_ORGAN,
    _KIDNEY, side=LEFT, min_volume_ml=10, removable=True, uses_stroke_classifier=True)
GALLBLADDER = _register(
    3, "gallbladder", "Gallbladder", (88, 190, 70), Role.OBSTACLE, Category.CAVITY,
    Code("28231008", "Gallbladder"), min_volume_ml=2, removable=True, uses_stroke_classifier=True,
    synonyms=("gall bladder",))
ESOPHAGUS = _register(
    4, "esophagus", "Esophagus", (250, 200, 205), Role.LUMEN, Category.GUT,
    Code("32849002", "Esophagus"), min_volume_ml=0.5, leaves_abdomen=True,
    uses_stroke_classifier=True, synonyms=("oesophagus",))
LIVER = _register(
    5, "liver", "Liver", (176, 104, 72), Role.CROSSABLE, Category.SOLID_ORGAN,
    Code("10200004", "Liver"), min_volume_ml=20, uses_stroke_classifier=True)
STOMACH = _register(
    6, "stomach", "Stomach", (240, 122, 170), Role.LUMEN, Category.GUT,
    Code("69695003", "Stomach"), min_volume_ml=5, uses_stroke_classifier=True)
PANCREAS = _register(
    7, "pancreas", "Pancreas", (250, 220, 70), Role.CROSSABLE, Category.SOLID_ORGAN,
    Code("15776009", "Pancreas"), min_volume_ml=2, uses_stroke_classifier=True)
DUODENUM = _register(
    8, "duodenum", "Duodenum", (255, 146, 40), Role.LUMEN, Category.GUT,
    Code("38848004", "Duodenum"), min_volume_ml=1, uses_stroke_classifier=True)
KIDNEY_RIGHT = _register(
    9, "kidney_right", "Right kidney", (130, 214, 235), Role.OBSTACLE, Category.SOLID_ORGAN,
    _KIDNEY, side=RIGHT, min_volume_ml=10, removable=True, uses_stroke_classifier=True)
AORTA = _register(
    10, "aorta", "Aorta", (226, 44, 44), Role.OBSTACLE, Category.ARTERY,
    Code("15825003", "Aorta"), min_volume_ml=2, leaves_abdomen=True, uses_stroke_classifier=True,
    synonyms=("abdominal aorta",))
VENA_CAVA = _register(
    11, "inferior_vena_cava", "Inferior vena cava", (52, 104, 230), Role.OBSTACLE, Category.VEIN,
    Code("64131007", "Inferior vena cava"), min_volume_ml=2, leaves_abdomen=True,
    uses_stroke_classifier=True, synonyms=("ivc", "postcava"))
ADRENAL_RIGHT = _register(
    12, "adrenal_right", "Right adrenal gland", (196, 226, 140), Role.CROSSABLE,
    Category.SOLID_ORGAN, _ADRENAL, side=RIGHT, min_volume_ml=0.3, uses_stroke_classifier=True)
ADRENAL_LEFT = _register(
    13, "adrenal_left", "Left adrenal gland", (150, 150, 40), Role.CROSSABLE,
    Category.SOLID_ORGAN, _ADRENAL, side=LEFT, min_volume_ml=0.3, uses_stroke_classifier=True)
PORTAL_VEIN = _register(
    14, "portal_splenic_vein", "Portal and splenic vein", (0, 170, 235), Role.OBSTACLE,
    Category.VEIN, Code("110765007", "Portal vein and splenic vein"),
    synonyms=("32764006", "35819009", "portal vein", "splenic vein", "superior mesenteric vein",
              "smv"))
OTHER_ARTERY = _register(
    15, "other_artery", "Other artery", (255, 96, 80), Role.OBSTACLE, Category.ARTERY,
    Code("51114001", "Artery"), synonyms=("57850000", "42258001", "22083002"),
    keywords=("artery", "arteries", "arteria", "aorta", "celiac", "coeliac", "sma", "gda",
              "aneurysm", "pseudoaneurysm"))
OTHER_VEIN = _register(
    16, "other_vein", "Other vein", (120, 130, 255), Role.OBSTACLE, Category.VEIN,
    Code("29092000", "Vein"),
    keywords=("vein", "veins", "vena", "varix", "varices", "vessel", "vessels", "collaterals"))
BILE_DUCT = _register(
    17, "bile_duct", "Bile duct", (0, 145, 30), Role.OBSTACLE, Category.DUCT,
    Code("28273000", "Bile duct"), synonyms=("common bile duct", "cbd", "common hepatic duct"),
    keywords=("duct", "ducts", "ductus"))
PANCREATIC_DUCT = _register(
    18, "pancreatic_duct", "Pancreatic duct", (170, 255, 200), Role.OBSTACLE, Category.DUCT,
    Code("69930009", "Pancreatic duct"), synonyms=("main pancreatic duct", "pancreas duct"))
LESION = _register(
    19, "lesion", "Lesion", (235, 60, 235), Role.CROSSABLE, Category.LESION, MASS,
    synonyms=("108369006", "tumor", "tumour", "mass"))
# These ids are defaults. In a file, only its label table gives a value above 19 a meaning.
COLON = _register(
    200, "colon", "Colon", (204, 168, 143), Role.OBSTACLE, Category.GUT,
    Code("71854001", "Colon"), leaves_abdomen=True, synonyms=("large bowel", "large intestine"),
    keywords=("colon",))
SMALL_BOWEL = _register(
    201, "small_bowel", "Small bowel", (214, 190, 110), Role.OBSTACLE, Category.GUT,
    Code("30315005", "Small intestine"), leaves_abdomen=True, keywords=("jejunum", "ileum"))
LUNG = _register(
    202, "lung", "Lung", (176, 200, 222), Role.OBSTACLE, Category.LUNG,
    Code("39607008", "Lung"), leaves_abdomen=True, keywords=("lung", "lungs"))
BONE = _register(
    203, "bone", "Bone", (241, 232, 200), Role.OBSTACLE, Category.BONE,
    Code("3138006", "Bone"), leaves_abdomen=True, synonyms=("272673000",),
    keywords=("bones", "rib", "ribs", "vertebra", "vertebrae", "spine", "sternum", "sacrum"))
COLLECTION = _register(
    204, "collection", "Collection", (90, 220, 215), Role.OBSTACLE, Category.CAVITY, CYST,
    synonyms=("44132006", "fluid collection", "pseudocyst", "walled-off necrosis", "abscess"))

# The 13 organs.
ORGANS: StructureTable = (
    SPLEEN, KIDNEY_LEFT, GALLBLADDER, ESOPHAGUS, LIVER, STOMACH, PANCREAS, DUODENUM,
    KIDNEY_RIGHT, AORTA, VENA_CAVA, ADRENAL_RIGHT, ADRENAL_LEFT,
)
# fmt: on
PAPER_STRUCTURES: StructureTable = ORGANS[:8]
# These most often need correction. The stroke classifier has a feature for each, in this order.
HARD_ORGANS: StructureTable = (GALLBLADDER, ESOPHAGUS, STOMACH, PANCREAS, DUODENUM)
KNOWN_STRUCTURES: StructureTable = tuple(REGISTRY.values())


def create_custom_structure(
    label_value: int, display_name: str = "", color: tuple[int, int, int] | None = None
) -> Structure:
    """Create a custom structure. Its tissue is unknown, so its role is `OBSTACLE`."""
    # Steps of the golden ratio keep successive hues apart.
    rgb = colorsys.hsv_to_rgb(label_value * 0.618 % 1, 0.6, 0.95)
    red, green, blue = (round(255 * channel) for channel in rgb)
    return Structure(
        label_value,
        f"structure_{label_value}",
        display_name or f"Structure {label_value}",
        color or (red, green, blue),
        Role.OBSTACLE,
        TISSUE,
    )


def serialize_structures(structures: Iterable[Structure]) -> list[dict[str, Any]]:
    """Convert a label table to JSON values. Codes and attributes stay in the registry."""
    entries = []
    for structure in structures:
        entry = {
            "id": structure.id,
            "name": structure.name,
            "title": structure.display_name,
            "color": list(structure.color),
        }
        if structure.instance_of:
            entry["instance_of"] = structure.instance_of
        if structure.role is not REGISTRY.get(structure.type_name, structure).role:
            entry["conflicting_code"] = [
                code and [code.value, code.meaning] for code in (structure.code, structure.side)
            ]
        entries.append(entry)
    return entries


def deserialize_structures(entries: Iterable[Mapping[str, Any]]) -> StructureTable:
    """Invert `serialize_structures`, taking behaviour from the current registry by name.

    The entries of format-1 models and atlases have the same keys, and others that are ignored.
    """
    structures = []
    for entry in entries:
        label_value, instance_of = int(entry["id"]), str(entry.get("instance_of", ""))
        template = REGISTRY.get(instance_of or entry["name"]) or create_custom_structure(
            label_value
        )
        if "conflicting_code" in entry:
            code, side = (fields and Code(*fields) for fields in entry["conflicting_code"])
            template = replace(template, role=Role.OBSTACLE, code=code, side=side)
        red, green, blue = (min(max(int(channel), 0), 255) for channel in entry["color"])
        structures.append(
            replace(
                template,
                id=label_value,
                name=str(entry["name"]),
                display_name=str(entry["title"]),
                color=(red, green, blue),
                instance_of=instance_of,
            )
        )
    return tuple(structures)
