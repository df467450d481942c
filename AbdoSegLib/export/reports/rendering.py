"""A software rasterizer in numpy, so that rendering needs neither a display nor OpenGL."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from AbdoSegLib.imaging.volume import Array
from AbdoSegLib.surfaces.mesh import Mesh

# Rows are the RAS directions of the image's right, its bottom, and the viewing direction.
ANTERIOR_VIEW = np.array([[-1.0, 0, 0], [0, 0, -1], [0, -1, 0]])
POSTERIOR_VIEW = ANTERIOR_VIEW * [[-1], [1], [-1]]
LEFT_VIEW = np.array([[0.0, -1, 0], [0, 0, -1], [1, 0, 0]])
LIGHT_DIRECTION = np.array([-0.35, -0.45, -0.82])
# The fraction of the frame that the actors span.
FILL_FRACTION = 0.92


@dataclass(frozen=True)
class Actor:
    """`color` is for the whole mesh, or has a row for each point."""

    mesh: Mesh
    color: tuple[int, int, int] | Array
    opacity: float = 1.0


def render_scene(
    actors: Sequence[Actor],
    size: int,
    background: tuple[int, int, int],
    view: Array = ANTERIOR_VIEW,
) -> Array:
    """Return a square RGB image of `actors` in parallel projection, fitted to the frame."""
    image = np.tile(np.array(background, np.float32), (size * size, 1))
    projected = [actor.mesh.points @ view.T for actor in actors]
    if actors:
        points = np.concatenate(projected)
        low, high = points.min(axis=0), points.max(axis=0)
        zoom = FILL_FRACTION * size / (high - low)[:2].max()
        layers = [
            (
                *_rasterize(actor, (actor_points - (low + high) / 2) * zoom + size / 2, view, size),
                actor.opacity,
            )
            for actor, actor_points in zip(actors, projected, strict=True)
        ]
        _composite(image, layers)
    return image.reshape(size, size, 3).clip(0, 255).astype(np.uint8)


def _rasterize(actor: Actor, points: Array, view: Array, size: int) -> tuple[Array, Array, Array]:
    """Return the pixels that a mesh covers, with the depth and colour of its nearest surface."""
    triangles = actor.mesh.triangles
    x = points[:, 0][triangles.T].astype(np.float32)
    y = points[:, 1][triangles.T].astype(np.float32)
    area = (x[1] - x[0]) * (y[2] - y[0]) - (x[2] - x[0]) * (y[1] - y[0])
    is_front_facing = area * np.linalg.det(view) < -1e-9
    triangles, x, y, area = (
        triangles[is_front_facing],
        x[:, is_front_facing],
        y[:, is_front_facing],
        area[is_front_facing],
    )

    # One candidate for each pixel in each triangle's bounding box.
    left, top = np.ceil(x.min(axis=0)).astype(int), np.ceil(y.min(axis=0)).astype(int)
    widths = x.max(axis=0).astype(int) - left + 1
    counts = widths * (y.max(axis=0).astype(int) - top + 1)
    triangle_indices = np.repeat(np.arange(len(counts)), counts)
    row, column = np.divmod(
        np.arange(len(triangle_indices)) - (counts.cumsum() - counts)[triangle_indices],
        widths[triangle_indices],
    )
    row, column = row + top[triangle_indices], column + left[triangle_indices]
    dx = x[:, triangle_indices] - column.astype(np.float32)
    dy = y[:, triangle_indices] - row.astype(np.float32)
    weights = (dx[[1, 2, 0]] * dy[[2, 0, 1]] - dx[[2, 0, 1]] * dy[[1, 2, 0]]) / area[
        triangle_indices
    ]
    is_covered = weights.min(axis=0) >= -1e-4
    pixels, weights, corners = (
        (row * size + column)[is_covered],
        weights[:, is_covered],
        triangles[triangle_indices[is_covered]].T,
    )

    depth = (points[:, 2][corners] * weights).sum(axis=0)
    depth_buffer = np.full(size * size, np.inf)
    np.minimum.at(depth_buffer, pixels, depth)
    visible = depth == depth_buffer[pixels]
    vertex_intensities = np.clip(
        actor.mesh.compute_point_normals() @ view.T @ LIGHT_DIRECTION, 0, 1
    )
    intensities = (vertex_intensities[corners[:, visible]] * weights[:, visible]).sum(axis=0)[
        :, None
    ]
    base_colors = np.broadcast_to(actor.color, points.shape)[corners[0, visible]]
    colors = base_colors * (0.3 + 0.7 * intensities) + 40 * intensities**24
    return pixels[visible], depth[visible], colors


def _composite(image: Array, layers: list[tuple[Array, Array, Array, float]]) -> None:
    """Draw opaque layers with a depth test, then blend the translucent ones in front."""
    depth_buffer = np.full(len(image), np.inf)
    for pixels, depth, colors, opacity in sorted(layers, key=lambda layer: -layer[3]):
        front = depth < depth_buffer[pixels]
        visible = pixels[front]
        image[visible] += opacity * (colors[front] - image[visible])
        if opacity == 1:
            depth_buffer[visible] = depth[front]
