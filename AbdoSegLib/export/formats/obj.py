"""Wavefront OBJ in LPS millimetres, with its colours in an MTL file beside it."""

from collections.abc import Sequence
from pathlib import Path

from AbdoSegLib.imaging.volume import RAS_TO_LPS, Array
from AbdoSegLib.surfaces.mesh import SurfaceModel


def _format_rows(template: str, rows: Array) -> str:
    return (template * len(rows)) % tuple(rows.ravel().tolist())


def write_obj(models: Sequence[SurfaceModel], path: Path) -> None:
    materials = path.with_suffix(".mtl")
    # Slicer looks for SPACE= in the first comment.
    parts = [f"# AbdoSeg surfaces in millimetres. SPACE=LPS\nmtllib {materials.name}\n"]
    index_offset = 1
    for model in models:
        mesh = model.mesh.transform(RAS_TO_LPS)
        parts += [
            f"o {model.name}\nusemtl {model.name}\n",
            _format_rows("v %.3f %.3f %.3f\n", mesh.points),
            _format_rows("vn %.3f %.3f %.3f\n", mesh.compute_point_normals()),
            _format_rows(
                "f %d//%d %d//%d %d//%d\n", (mesh.triangles + index_offset).repeat(2, axis=1)
            ),
        ]
        index_offset += len(mesh.points)
    path.write_text("".join(parts), encoding="utf-8")
    colors = [
        f"newmtl {model.name}\nKd {' '.join(f'{channel / 255:.4f}' for channel in model.color)}\n"
        for model in models
    ]
    materials.write_text("\n".join(colors), encoding="utf-8")
