"""3MF in LPS millimetres, with a name and a colour for each part."""

from collections.abc import Sequence
from pathlib import Path
from xml.sax.saxutils import quoteattr
from zipfile import ZIP_DEFLATED, ZipFile

from AbdoSegLib.imaging.volume import RAS_TO_LPS
from AbdoSegLib.surfaces.mesh import SurfaceModel

MODEL_PART = "3D/3dmodel.model"
XML_DECLARATION = '<?xml version="1.0" encoding="UTF-8"?>\n'
CONTENT_TYPES = (
    '<Types xmlns="http://schemas.openxmlformats.org/package/2006/content-types">'
    '<Default Extension="rels" '
    'ContentType="application/vnd.openxmlformats-package.relationships+xml"/>'
    '<Default Extension="model" '
    'ContentType="application/vnd.ms-package.3dmanufacturing-3dmodel+xml"/></Types>'
)
RELATIONSHIPS = (
    '<Relationships xmlns="http://schemas.openxmlformats.org/package/2006/relationships">'
    f'<Relationship Id="model" Target="/{MODEL_PART}" '
    'Type="http://schemas.microsoft.com/3dmanufacturing/2013/01/3dmodel"/></Relationships>'
)
VERTEX = '<vertex x="%.4f" y="%.4f" z="%.4f"/>\n'
TRIANGLE = '<triangle v1="%d" v2="%d" v3="%d"/>\n'
MATERIALS_ID, ASSEMBLY_ID, FIRST_PART_ID = 1, 2, 3


def write_3mf(models: Sequence[SurfaceModel], path: Path) -> None:
    """The models are components of one object, so that they keep their relative positions."""
    materials = "".join(
        f'<base name={quoteattr(model.name)} displaycolor="#{bytes(model.color).hex().upper()}"/>'
        for model in models
    )
    parts = "".join(_format_part(model, index) for index, model in enumerate(models))
    components = "".join(
        f'<component objectid="{FIRST_PART_ID + index}"/>' for index in range(len(models))
    )
    document = (
        '<model unit="millimeter" xml:lang="en-US" '
        'xmlns="http://schemas.microsoft.com/3dmanufacturing/core/2015/02">'
        '<metadata name="Application">AbdoSeg</metadata>'
        '<metadata name="Description">SPACE=LPS</metadata>'
        f'<resources><basematerials id="{MATERIALS_ID}">{materials}</basematerials>{parts}'
        f'<object id="{ASSEMBLY_ID}" type="model" name="AbdoSeg">'
        f"<components>{components}</components></object></resources>"
        f'<build><item objectid="{ASSEMBLY_ID}"/></build></model>'
    )
    with ZipFile(path, "w", ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("[Content_Types].xml", XML_DECLARATION + CONTENT_TYPES)
        archive.writestr("_rels/.rels", XML_DECLARATION + RELATIONSHIPS)
        archive.writestr(MODEL_PART, XML_DECLARATION + document)


def _format_part(model: SurfaceModel, index: int) -> str:
    mesh = model.mesh.transform(RAS_TO_LPS)
    vertices = (VERTEX * len(mesh.points)) % tuple(mesh.points.ravel().tolist())
    triangles = (TRIANGLE * len(mesh.triangles)) % tuple(mesh.triangles.ravel().tolist())
    return (
        f'<object id="{FIRST_PART_ID + index}" type="model" name={quoteattr(model.name)} '
        f'pid="{MATERIALS_ID}" pindex="{index}"><mesh><vertices>{vertices}</vertices>'
        f"<triangles>{triangles}</triangles></mesh></object>"
    )
