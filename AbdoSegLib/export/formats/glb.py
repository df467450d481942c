"""Binary glTF: metres, with +X to the patient's left, +Y to the head and +Z to the front.

VTK's writer is not used, because it names every mesh `mesh<n>` and adds a camera.
"""

import json
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from AbdoSegLib.imaging.volume import Array, make_affine
from AbdoSegLib.surfaces.mesh import SurfaceModel

RAS_TO_GLTF = make_affine(np.array([[-1, 0, 0], [0, 0, 1], [0, 1, 0]]) / 1000, 0)
FLOAT, UNSIGNED_INT = 5126, 5125
VERTICES, INDICES = 34962, 34963


def _convert_srgb_to_linear(color: tuple[int, int, int]) -> list[float]:
    """glTF's colours are linear, and ours are sRGB."""
    channels = np.divide(color, 255)
    return list(
        np.where(channels <= 0.04045, channels / 12.92, ((channels + 0.055) / 1.055) ** 2.4)
    )


def write_glb(models: Sequence[SurfaceModel], path: Path) -> None:
    data = bytearray()
    lists: dict[str, list[Any]] = {
        key: [] for key in ("nodes", "meshes", "materials", "accessors", "bufferViews")
    }

    def add_entry(key: str, **entry: Any) -> int:
        lists[key].append(entry)
        return len(lists[key]) - 1

    def add_accessor(array: Array, target: int, **fields: Any) -> int:
        view = add_entry(
            "bufferViews", buffer=0, byteOffset=len(data), byteLength=array.nbytes, target=target
        )
        data.extend(array.tobytes())
        return add_entry("accessors", bufferView=view, count=len(array), **fields)

    for model in models:
        mesh = model.mesh.transform(RAS_TO_GLTF)
        points = mesh.points.astype("<f4")
        normals = (model.mesh.compute_point_normals() @ RAS_TO_GLTF[:3, :3].T * 1000).astype("<f4")
        bounds = {"min": points.min(axis=0).tolist(), "max": points.max(axis=0).tolist()}
        material = {
            "baseColorFactor": [*_convert_srgb_to_linear(model.color), 1],
            "metallicFactor": 0,
            "roughnessFactor": 0.6,
        }
        primitive = {
            "attributes": {
                "POSITION": add_accessor(
                    points, VERTICES, componentType=FLOAT, type="VEC3", **bounds
                ),
                "NORMAL": add_accessor(normals, VERTICES, componentType=FLOAT, type="VEC3"),
            },
            "indices": add_accessor(
                mesh.triangles.astype("<u4").ravel(),
                INDICES,
                componentType=UNSIGNED_INT,
                type="SCALAR",
            ),
            "material": add_entry("materials", name=model.name, pbrMetallicRoughness=material),
        }
        add_entry(
            "nodes",
            name=model.name,
            mesh=add_entry("meshes", name=model.name, primitives=[primitive]),
        )

    document = {
        "asset": {"version": "2.0", "generator": "AbdoSeg"},
        "scene": 0,
        "scenes": [{"nodes": list(range(len(models)))}],
        "buffers": [{"byteLength": len(data)}],
        **lists,
    }
    text = json.dumps(document).encode()
    text += b" " * (-len(text) % 4)
    chunks = (
        struct.pack("<I4s", len(text), b"JSON")
        + text
        + struct.pack("<I4s", len(data), b"BIN")
        + data
    )
    path.write_bytes(struct.pack("<4sII", b"glTF", 2, 12 + len(chunks)) + chunks)
