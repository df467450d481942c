"""The connected components (shells) of a closed mesh."""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from AbdoSegLib.imaging.volume import Array
from AbdoSegLib.surfaces.mesh import Mesh

# The volume of a sphere 3.4 mm across.
MIN_SHELL_VOLUME_MM3 = 20.0


def remove_small_shells(mesh: Mesh, min_volume_mm3: float = MIN_SHELL_VOLUME_MM3) -> Mesh:
    """Remove the islands and cavities under `min_volume_mm3`. The largest shell always remains."""
    if not len(mesh.triangles):
        return mesh
    starts, ends = mesh.triangles[:, :2].ravel(), mesh.triangles[:, 1:].ravel()
    graph = sparse.coo_array((np.ones(len(starts), bool), (starts, ends)), (len(mesh.points),) * 2)
    shell_count, point_shells = csgraph.connected_components(graph, directed=False)
    if shell_count == 1:
        return mesh
    first_vertices = mesh.triangles[:, 0]
    triangle_shells = point_shells[first_vertices]
    offsets = mesh.points[first_vertices].astype(float) - mesh.points[0]
    cone_volumes = (offsets * mesh.compute_area_vectors()).sum(axis=1) / 3
    volumes_mm3 = np.abs(np.bincount(triangle_shells, cone_volumes, shell_count))
    is_kept: Array = volumes_mm3 >= min(min_volume_mm3, float(volumes_mm3.max()))
    is_point_kept = is_kept[point_shells]
    new_indices = (np.cumsum(is_point_kept) - 1).astype(np.int32)
    return Mesh(mesh.points[is_point_kept], new_indices[mesh.triangles[is_kept[triangle_shells]]])
