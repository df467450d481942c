"""The 3D images of a plan's report."""

from collections.abc import Mapping, Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from AbdoSegLib import anatomy
from AbdoSegLib.anatomy import Category, Role, Structure
from AbdoSegLib.export.reports.rendering import (
    ANTERIOR_VIEW,
    FILL_FRACTION,
    LEFT_VIEW,
    POSTERIOR_VIEW,
    Actor,
    render_scene,
)
from AbdoSegLib.imaging.volume import Array
from AbdoSegLib.navigation.plan import Plan
from AbdoSegLib.navigation.rendering.ct_plane import draw_orientation
from AbdoSegLib.navigation.rendering.plan_meshes import compute_reach_colors, create_plan_models
from AbdoSegLib.navigation.rendering.structure_key import StructureKey
from AbdoSegLib.surfaces.mesh import Mesh

WHITE = (255, 255, 255)
ROUTE_VIEWS = {
    "From the front": ANTERIOR_VIEW,
    "From the patient's left": LEFT_VIEW,
    "From behind": POSTERIOR_VIEW,
}
CLOSE_UP_VIEWS = {
    "from the front": ANTERIOR_VIEW,
    "from the feet": np.array([[-1.0, 0, 0], [0, -1, 0], [0, 0, 1]]),
    "from the patient's left": LEFT_VIEW,
}
# The first view that shows this fraction of the chosen needle's length is used. One always does.
MIN_PROJECTED_FRACTION = 0.7
MIN_FIELD_MM, FIELD_MARGIN_MM = 130.0, 30.0
LETTER_GRID_SIZE = 44
# These would hide the gut from the side and from behind.
CONTEXT_ORGANS = tuple(
    s for s in anatomy.ORGANS if s.role is not Role.LUMEN and s is not anatomy.PANCREAS
)


class PlanViews:
    """`targets` are the structures that contain the target."""

    def __init__(
        self, plan: Plan, meshes: Mapping[Structure, Mesh], targets: Sequence[Structure], size: int
    ) -> None:
        self.plan, self.meshes, self.targets, self.size = plan, meshes, targets, size
        self.plan_actors = [Actor(model.mesh, model.color) for model in create_plan_models(plan)]

    def _create_actors(self, opacity: float) -> dict[Structure, Actor]:
        actors = {}
        for structure, mesh in self.meshes.items():
            is_target = structure in self.targets
            if is_target or structure not in CONTEXT_ORGANS:
                is_translucent = structure.role is Role.LUMEN or structure == anatomy.PANCREAS
                is_translucent |= structure.is_vessel
                is_translucent |= is_target and structure.category is not Category.LESION
                actors[structure] = Actor(mesh, structure.color, opacity if is_translucent else 1)
        return actors

    def draw_route(self, view: Array) -> Image.Image:
        shows_reach = view is POSTERIOR_VIEW and bool(self.plan.ranking.paths)
        actors = self._create_actors(0.25 if shows_reach else 0.5)
        for structure, mesh in self.meshes.items():
            colors = compute_reach_colors(self.plan, structure, mesh) if shows_reach else None
            if colors is not None:
                actors[structure] = Actor(mesh, colors)
            elif view is ANTERIOR_VIEW:
                actors.setdefault(structure, Actor(mesh, structure.color, 0.14))
        view_ras = view @ self.plan.route.patient_rotation.T
        return Image.fromarray(
            render_scene([*self.plan_actors, *actors.values()], self.size, WHITE, view_ras)
        )

    def draw_close_up(
        self, entry_ras: Array, target_ras: Array, key: StructureKey
    ) -> tuple[str, Image.Image]:
        """Return the view's name, and the region around `target_ras` with numbered needles."""
        rotation, paths = self.plan.route.patient_rotation, self.plan.ranking.paths
        direction = (target_ras - entry_ras) @ rotation
        name, view = next(
            (name, view)
            for name, view in CLOSE_UP_VIEWS.items()
            if np.linalg.norm(view[:2] @ direction)
            >= MIN_PROJECTED_FRACTION * np.linalg.norm(direction)
        )
        view_ras = view @ rotation.T
        needles_ras = np.reshape([(p.entry_ras, p.target_ras) for p in paths], (-1, 2, 3))
        needles_mm = (needles_ras - target_ras) @ view_ras[:2].T
        field_mm = max(MIN_FIELD_MM, 2 * float(abs(needles_mm).max(initial=0)) + FIELD_MARGIN_MM)

        # The limit lies outside the cropped image, which hides the meshes' cut edges.
        limit_mm = field_mm / 2 * 1.1
        actors = [(0, actor) for actor in self.plan_actors]
        actors += [(structure.id, actor) for structure, actor in self._create_actors(0.45).items()]
        clipped = [
            (label_value, Actor(mesh, actor.color, actor.opacity))
            for label_value, actor in actors
            if (mesh := _clip_mesh(actor.mesh, target_ras, view_ras, limit_mm)) is not None
        ]
        # A back-facing triangle is not drawn, and fixes the bounding box.
        bounds = Mesh(
            limit_mm * np.array([[-1.0, -1, 0], [1, -1, 0], [1, 1, 0]]), np.array([[0, 1, 2]])
        )
        margin = round(self.size * (2 * limit_mm / field_mm / FILL_FRACTION - 1) / 2)
        scene = [Actor(bounds, WHITE), *(actor for _, actor in clipped)]
        pixels = render_scene(scene, self.size + 2 * margin, WHITE, np.eye(3))
        image = Image.fromarray(pixels[margin:-margin, margin:-margin])
        needles = (needles_mm / field_mm + 0.5) * self.size
        key.draw_letters(image, _compute_front_labels(clipped, field_mm), needles)
        _draw_needles(image, needles)
        draw_orientation(image, view[:2], field_mm)
        return name, image


def _clip_mesh(mesh: Mesh, center_ras: Array, view_ras: Array, limit_mm: float) -> Mesh | None:
    """Return, in view coordinates, the triangles that lie within `limit_mm` in x and y."""
    points = (mesh.points - center_ras) @ view_ras.T
    is_inside = abs(points[:, :2]).max(axis=1) <= limit_mm
    triangles = mesh.triangles[is_inside[mesh.triangles].all(axis=1)]
    indices, inverse = np.unique(triangles, return_inverse=True)
    return Mesh(points[indices], inverse.reshape(-1, 3)) if len(indices) else None


def _compute_front_labels(actors: Sequence[tuple[int, Actor]], field_mm: float) -> Array:
    """Return a coarse map of the label value whose surface is nearest to the viewer."""
    label_map: Array = np.zeros((LETTER_GRID_SIZE, LETTER_GRID_SIZE), np.uint8)
    depth_buffer = np.full(label_map.shape, np.inf)
    for label_value, actor in actors:
        points = actor.mesh.points[abs(actor.mesh.points[:, :2]).max(axis=1) < field_mm / 2]
        columns, rows = ((points[:, :2] / field_mm + 0.5) * LETTER_GRID_SIZE).astype(int).T
        depths = np.full(label_map.shape, np.inf)
        np.minimum.at(depths, (rows, columns), points[:, 2])
        label_map[depths < depth_buffer] = label_value
        depth_buffer = np.minimum(depth_buffer, depths)
    return label_map


def _draw_needles(image: Image.Image, needles: Array) -> None:
    """`needles` (N, 2, 2) has entry and tip pixels. Each rank is drawn behind its entry."""
    draw, radius = ImageDraw.Draw(image), image.width / 30
    font = ImageFont.load_default(1.5 * radius)
    for color, width in (("white", 8), ("black", 4)):
        for needle in needles:
            draw.line(needle.ravel().tolist(), color, width)
    centers: list[Array] = []
    for entry, tip in needles:
        angle = np.arctan2(*(entry - tip)[::-1])
        step = radius * np.array([np.cos(angle), np.sin(angle)])
        center = entry + step
        while any(np.linalg.norm(center - other) < 2 * radius for other in centers):
            center = center + step
        centers.append(center)
        draw.line([*entry.tolist(), *center.tolist()], "black", 1)
    for rank, center in enumerate(centers, start=1):
        draw.circle(center.tolist(), radius, "white", "black", 2)
        draw.text(center.tolist(), str(rank), "black", font, "mm")
