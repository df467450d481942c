"""Check the hollow gut of label maps with trimesh: `python benchmarks/printing.py LABELS...`."""

import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import trimesh
from scipy import ndimage, sparse, spatial

from AbdoSegLib.errors import InputError
from AbdoSegLib.export.printing.files import export_hollow_gut
from AbdoSegLib.segmentation import read_segmentation
from AbdoSegLib.surfaces.walls import extract_largest_shell


def measure_case(path: Path, output_directory: Path) -> str:
    start = time.process_time()
    body = export_hollow_gut(read_segmentation(path), output_directory, overwrite=True)
    cpu_seconds = time.process_time() - start
    mesh = trimesh.load_mesh(output_directory / "gi_tract.stl")
    vertices = mesh.vertices * [-1, -1, 1]
    diameter_mm = 2 * spatial.KDTree(vertices).query(body.axis_ras)[0].min()
    inner = extract_largest_shell(body.lumen)
    lumen = trimesh.Trimesh(inner.points, inner.triangles, process=False)
    # From samples of the outer surface to the nearest of the lumen's neighbouring triangles.
    samples = vertices[::100]
    _, nearest = spatial.KDTree(lumen.triangles_center).query(samples, 12)
    repeated = samples.repeat(12, axis=0)
    find_closest_points: Any = trimesh.triangles.closest_point
    closest = find_closest_points(lumen.triangles[nearest.ravel()], repeated)
    distances_mm = np.linalg.norm(closest - repeated, axis=1).reshape(-1, 12).min(axis=1)
    low, high = np.percentile(distances_mm[distances_mm > 0.5], [1, 99])
    # An inner surface with two openings and no handle has an Euler number of 0.
    depths_mm = ndimage.map_coordinates(
        body.lumen.array, body.lumen.grid.to_index(vertices).T, order=1
    )
    inner_faces = mesh.faces[(depths_mm > -0.5)[mesh.faces].all(axis=1)]
    starts, ends = inner_faces[:, :2].ravel(), inner_faces[:, 1:].ravel()
    graph = sparse.coo_array((np.ones(len(starts)), (starts, ends)), (len(vertices),) * 2)
    _, components = sparse.csgraph.connected_components(graph, directed=False)
    face_components = components[inner_faces[:, 0]]
    inner_faces = inner_faces[face_components == np.bincount(face_components).argmax()]
    inner_euler_number = trimesh.Trimesh(vertices, inner_faces).euler_number
    return (
        f"{cpu_seconds:.1f} s, solid {mesh.is_volume}, shells {mesh.body_count}, "
        f"genus {1 - mesh.euler_number // 2}, lumen genus {1 - lumen.euler_number // 2}, "
        f"inner Euler number {inner_euler_number}, "
        f"lumen {diameter_mm:.1f} mm, wall {low:.2f}-{high:.2f} mm, warnings {len(body.warnings)}"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        for labels_path in map(Path, sys.argv[1:]):
            try:
                print(labels_path.name, measure_case(labels_path, Path(directory)), flush=True)
            except InputError as error:
                print(labels_path.name, error)
